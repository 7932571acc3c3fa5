# A toolchain file for 64-bit ARM Linux, with Debian's cross compiler. Tests run under qemu-user.
# Name the folder with ARM builds of fmt and zlib in CMAKE_PREFIX_PATH, unless they are installed as packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# The Raspberry Pi 4's processor, which has nothing beyond ARMv8.0.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu)
