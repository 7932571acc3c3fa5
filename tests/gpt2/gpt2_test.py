"""Runs the GPT-2 example and its script as a user would, on a tiny model.

Usage: gpt2_test.py BUILD_DIR [UNITTEST_OPTION...]
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import reference
import tiny_model
from tiny_model import CONFIG, END, POSITIONS, TOKENS, Tensor, random_weights, read_tensors, write_tensors

BUILD = Path(sys.argv.pop(1)).resolve()
PROGRAM = BUILD / "examples/gpt2/gpt2"
PROBE = BUILD / "examples/gpt2/gpt2_probe"
SCRIPT = Path(__file__).resolve().parents[2] / "scripts/gpt2"

LINE = "the café's cat\nsat.\n"
TRAIN = "--text text --learning-rate 0.02"
IDS = [[(37 * i + 11 * row) % len(TOKENS) for i in range(POSITIONS)] for row in range(2)]


def losses_in(output: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"^step \d+/\d+ loss (\S+)$", output, re.MULTILINE)]


class ProgramTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.model = self.folder / "tiny"
        tiny_model.write_model(self.model)
        (self.folder / "text").write_bytes(LINE.encode() * 20)

    def command(self, options: str) -> list[str]:
        return [str(PROGRAM), "--model", "tiny", "--threads", "1", *shlex.split(options)]

    def run_command(self, command: list[str], status: int = 0, **settings: Any) -> str:
        result = subprocess.run(command, cwd=self.folder, capture_output=True, check=False, **settings)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return str(result.stderr if status else result.stdout, "utf-8", "surrogateescape")

    def output_of(self, options: str) -> str:
        return self.run_command(self.command(options))

    def error_of(self, options: str) -> str:
        return self.run_command(self.command(options), 1)

    def probe(self, arguments: str, request: object) -> str:
        return self.run_command([str(PROBE), *arguments.split()], input=json.dumps(request).encode())

    def evaluate(self, model: str, checkpoint_and_rank: str = "") -> dict[str, Tensor]:
        self.probe(f"evaluate {model} results.safetensors {checkpoint_and_rank}", IDS)
        return read_tensors(self.folder / "results.safetensors")

    def weights_in(self, output: str) -> bytes:
        return (self.folder / output / "model.safetensors").read_bytes()

    def write_json(self, name: str, contents: object) -> None:
        (self.model / name).write_text(json.dumps(contents))

    def assert_close(self, actual: list[list[float]], expected: list[list[float]]) -> None:
        pairs = (pair for rows in zip(actual, expected, strict=True) for pair in zip(*rows, strict=True))
        self.assertTrue(all(abs(a - b) < 1e-4 for a, b in pairs))


class Tokenizer(ProgramTest):
    def pieces_of(self, text: str) -> list[bytes]:
        return [TOKENS[token] for token in json.loads(self.probe("encode tiny", [text]))[0]]

    def check_splits(self) -> None:
        for text, pieces in {
            "": b"",
            "the the": b"the| the",
            "that": b"t|h|at",
            "aaaaaat": b"aaaa|aa|t",
            "aaat": b"aa|at",
            "he's 's": b"he|'s| |'|s",
            "x   the  ": b"x|  | the|  ",
            "x\n\nx\n\n": b"x|\n|\n|x|\n\n",
            "x12": b"x|12",
            "xé": b"x\xc3\xa9",
            "x中": b"x\xe4|\xb8|\xad",
            "x\U00031350": b"x\xf0|\xb1|\x8d|\x90",
            "1\u0663": b"1\xd9|\xa3",
            "x🙂!🙂": b"x|\xf0|\x9f|\x99|\x82|!\xf0|\x9f|\x99|\x82",
            "!\u00a0": b"!|\xc2|\xa0",
            "!\u180e": b"!\xe1|\xa0|\x8e",
            f"x  {END}{END}the<|": b"x|  |END|END|the|<|BAR",
        }.items():
            expected = [{b"END": END.encode(), b"BAR": b"|"}.get(p, p) for p in pieces.split(b"|") if p]
            self.assertEqual(self.pieces_of(text), expected, repr(text))

    def test_splits_words_and_merges_by_rank(self) -> None:
        self.check_splits()

    def test_reads_both_forms_of_tokenizer_json(self) -> None:
        (self.model / "vocab.json").unlink()
        tokenizer = tiny_model.single_file_tokenizer()
        self.write_json("tokenizer.json", tokenizer)
        self.check_splits()
        tokenizer["model"]["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]
        self.write_json("tokenizer.json", tokenizer)
        self.check_splits()

    def test_takes_words_of_a_million_bytes(self) -> None:
        self.assertTrue(self.pieces_of("a" * 1_000_000) == [b"aaaa"] * 250_000)
        self.assertTrue(self.pieces_of(" " * 1_000_001 + "the") == [b"  "] * 500_000 + [b" the"])

    def test_the_longest_added_token_wins_and_must_be_in_the_model(self) -> None:
        self.write_json("added_tokens.json", {"[P": 900, "[P]": 901})
        self.assertEqual(json.loads(self.probe("encode tiny", ["[P][Px"])), [[901, 900, ord("x")]])
        self.assertIn("'[P]' has the id 901", self.error_of("--prompt [P]"))

    def test_another_kind_is_refused(self) -> None:
        (self.model / "merges.txt").write_text("q q\n")
        self.assertIn("merge 'q q'", self.error_of(""))
        (self.model / "vocab.json").unlink()
        self.assertIn("neither tokenizer.json nor vocab.json", self.error_of(""))
        self.write_json(
            "tokenizer.json", tiny_model.single_file_tokenizer() | {"model": {"type": "WordPiece"}}
        )
        self.assertIn("WordPiece", self.error_of(""))
        self.write_json("tokenizer_config.json", {"add_prefix_space": True})
        self.assertIn("add_prefix_space", self.error_of(""))


class Model(ProgramTest):
    def test_logits_are_those_of_the_reference(self) -> None:
        expected = [row for ids in IDS for row in reference.logits(random_weights(), ids)]
        self.assert_close(self.evaluate("tiny")["logits"].rows(), expected)

    def test_the_cache_gives_the_logits_of_a_full_pass(self) -> None:
        results = self.evaluate("tiny")
        full, positions = results["logits"].rows(), results["cached_positions"].values
        expected = [full[row * POSITIONS + int(position)] for row in range(2) for position in positions]
        self.assert_close(results["cached_logits"].rows(), expected)

    def test_a_token_does_not_copy_the_cache(self) -> None:
        keys_of_one_layer = 4096 * tiny_model.WIDTH * 4
        self.assertLess(self.evaluate("tiny")["bytes_for_a_token"].values[0], keys_of_one_layer / 2)

    def test_loads_prefixed_names_masks_and_a_stored_head(self) -> None:
        expected = self.evaluate("tiny")["logits"]
        weights = random_weights() | {
            "h.0.attn.bias": Tensor([1, 1, 2, 2], [1, 0, 1, 1]),
            "h.0.attn.masked_bias": Tensor([], [-1e4]),
        }
        stored = {f"transformer.{name}": tensor for name, tensor in weights.items()}
        write_tensors(self.model / "model.safetensors", stored | {"lm_head.weight": weights["wte.weight"]})
        self.assertTrue(self.evaluate("tiny")["logits"] == expected)
        untied = {"lm_head.weight": random_weights(2)["wte.weight"]}
        write_tensors(self.model / "model.safetensors", stored | untied)
        self.assertIn("lm_head.weight differs", self.error_of(""))

    def test_a_config_that_does_not_fit_is_refused_by_name(self) -> None:
        for name, value, cause in [
            ("model_type", "llama", 'model_type is "llama"'),
            ("activation_function", "relu", 'activation_function is "relu"'),
            ("tie_word_embeddings", False, "tie_word_embeddings"),
            ("scale_attn_by_inverse_layer_idx", True, "scale_attn_by_inverse_layer_idx"),
            ("n_head", 5, "n_head does not divide"),
            ("n_head", "3", 'n_head is "3"'),
            ("n_layer", 3, "lacks h.2."),
            ("n_layer", 1, "has h.1."),
            ("n_positions", 32, "wpe.weight is [16, 24]"),
        ]:
            self.write_json("config.json", CONFIG | {name: value})
            self.assertIn(cause, self.error_of(""))
        (self.model / "config.json").write_text("{")
        self.assertIn("config.json': it is not JSON", self.error_of(""))
        self.assertIn("nowhere/config.json", self.error_of("--model nowhere"))


class Generation(ProgramTest):
    def test_greedy_text_follows_the_reference_past_the_context(self) -> None:
        weights, limit = random_weights(), POSITIONS * 15 // 16
        for prompt in ["xyz", "0987654bcdfgijklmnop"]:
            window, expected = list(prompt.encode())[-limit:], prompt.encode()
            for _ in range(24):
                logits = reference.logits(weights, window)[-1]
                window.append(logits.index(max(logits)))
                expected += TOKENS[window[-1]]
                if len(window) > limit:
                    window = window[-limit // 2 :]
            output = self.output_of(f"--prompt {prompt} --tokens 24 --temperature 0")
            self.assertEqual(output.encode(errors="surrogateescape"), expected + b"\n")

    def test_sampling_follows_the_seed_and_top_k(self) -> None:
        self.assertEqual(self.output_of("--seed 1"), self.output_of("--seed 1 --prompt ''"))
        self.assertNotEqual(self.output_of("--seed 1"), self.output_of("--seed 2"))
        self.assertEqual(self.output_of("--top-k 1"), self.output_of("--temperature 0"))

    def test_stops_at_the_end_of_a_document(self) -> None:
        (self.folder / "text").write_text(f"one{END}" * 20)
        self.output_of(f"{TRAIN} --steps 100")
        self.assertEqual(self.output_of("--model gpt2-tuned --temperature 0"), "one\n")


class Training(ProgramTest):
    def test_learns_the_text_and_saves_a_folder_that_loads(self) -> None:
        sample = "--prompt the --tokens 60 --temperature 0"
        for precision in ["float32", "bfloat16"]:
            output = self.output_of(f"{TRAIN} --precision {precision} --output {precision} {sample}")
            losses = losses_in(output)
            self.assertLess(losses[-1], losses[0] / 10)
            text = self.output_of(f"--model {precision} --precision {precision} {sample}")
            self.assertTrue(text.startswith(LINE * 3), text)
            self.assertTrue(output.endswith(text))

    def test_lora_learns_and_is_merged_into_the_projections_alone(self) -> None:
        losses = losses_in(self.output_of(f"{TRAIN} --lora 4 --checkpoint run --output out"))
        self.assertLess(losses[-1], losses[0] * 0.75)
        before = read_tensors(self.model / "model.safetensors")
        after = read_tensors(self.folder / "out/model.safetensors")
        self.assertEqual(set(after), {f"transformer.{name}" for name in before})
        for name, tensor in before.items():
            is_projection = re.search(r"\.c_\w+\.weight", name) is not None
            self.assertEqual(after[f"transformer.{name}"] != tensor, is_projection, name)
        self.assert_close(
            self.evaluate("out")["logits"].rows(), self.evaluate("tiny", "run 4")["logits"].rows()
        )

    def test_the_saved_folder_describes_this_model_only(self) -> None:
        self.write_json("config.json", CONFIG | {"dtype": "float16"})
        (self.folder / "out").mkdir()
        (self.folder / "out/tokenizer.json").write_text("from an earlier model")
        self.output_of(f"{TRAIN} --steps 1 --output out")
        self.assertEqual(sorted(os.listdir(self.folder / "out")), sorted(os.listdir(self.model)))
        self.assertEqual(
            json.loads((self.folder / "out/config.json").read_text()), CONFIG | {"dtype": "float32"}
        )

    def stop_and_resume(self, options: str, stop: signal.Signals) -> tuple[int, str]:
        """Return the stopped run's status and last output."""
        options = f"{TRAIN} --steps 600 --tokens 0 {options}"
        self.output_of(f"{options} --output whole")
        options += " --checkpoint run --output resumed"
        command = self.command(f"{options} --save-every 1")
        # A pipe this small fills long before the last step, so the run cannot end before the signal.
        with subprocess.Popen(
            command,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            pipesize=4096,
        ) as process:
            assert process.stdout is not None
            next(line for line in process.stdout if line.startswith(b"step 3/"))
            process.send_signal(stop)
            last_output = process.stdout.read().decode()
        self.assertRegex(self.output_of(options), r"resumed from run after step [1-9]\d*\n(step .*\n){2}")
        self.assertTrue(self.weights_in("resumed") == self.weights_in("whole"))
        return process.returncode, last_output

    def test_a_killed_run_resumes_to_the_same_bits(self) -> None:
        self.assertEqual(self.stop_and_resume("", signal.SIGKILL)[0], -signal.SIGKILL)

    def test_ctrl_c_saves_and_a_lora_run_resumes_to_the_same_bits(self) -> None:
        status, output = self.stop_and_resume("--lora 2 --precision bfloat16", signal.SIGINT)
        self.assertEqual(status, 130)
        self.assertIn("the same command resumes from run", output)

    def test_a_checkpoint_of_another_run_is_refused_and_kept(self) -> None:
        options = f"{TRAIN} --steps 2 --checkpoint run"
        self.output_of(options)
        saved = (self.folder / "run").read_bytes()
        for change in [
            "--steps 3",
            "--batch 2",
            "--context 8",
            "--lora 2",
            "--seed 2",
            "--dropout 0",
            "--learning-rate 0.1",
            "--precision bfloat16",
        ]:
            self.assertIn(
                "no --lora and --steps 2 --batch 4 --context 16", self.error_of(f"{options} {change}")
            )
        self.assertIn("another model", self.error_of(f"{options} --model gpt2-tuned --output out"))
        self.assertIn("another program", self.error_of(f"{options} --checkpoint tiny/model.safetensors"))
        (self.folder / "other").write_bytes(LINE.encode() * 21)
        self.assertIn("another text", self.error_of(f"{options} --text other"))
        self.assertTrue((self.folder / "run").read_bytes() == saved)
        (self.folder / "run").write_bytes(saved[:-1])
        self.assertIn("cut short", self.error_of(options))

    def test_a_run_that_diverges_saves_no_model(self) -> None:
        self.assertIn("lower --learning-rate", self.error_of("--text text --learning-rate 1e30"))
        self.assertEqual(os.listdir(self.folder / "gpt2-tuned"), [])


class Inputs(ProgramTest):
    def test_line_ends_and_a_byte_order_mark_change_nothing(self) -> None:
        self.output_of(f"{TRAIN} --steps 3 --output clean")
        for mark, end in [("", "\r\n"), ("", "\r"), ("\ufeff", "\n"), ("\ufeff", "\r\n")]:
            (self.folder / "text").write_bytes((mark + LINE.replace("\n", end) * 20).encode())
            self.output_of(f"{TRAIN} --steps 3 --output variant")
            self.assertTrue(self.weights_in("variant") == self.weights_in("clean"), repr(mark + end))

    def test_a_bad_text_is_explained_before_the_weights_are_read(self) -> None:
        (self.model / "model.safetensors").unlink()
        self.assertIn("'nowhere': No such file", self.error_of("--text nowhere"))
        self.assertIn("'tiny': it is not a regular file", self.error_of("--text tiny"))
        for contents, cause in [
            (b"", "it is empty"),
            (b"\xef\xbb\xbf\r\n", "it is empty"),
            (b"x" * 16, "it is too short: --context 16 needs 17 tokens, and it has 16"),
            (("\n" + LINE * 20).encode("latin-1"), "it is not UTF-8 text: line 2 has the byte 0xE9"),
            ((LINE * 20).encode("utf-16"), "it is not UTF-8"),
            (("x" * 20).encode("utf-16-le"), "it is not UTF-8"),
        ]:
            (self.folder / "text").write_bytes(contents)
            self.assertIn(f"'text': {cause}", self.error_of("--text text"))

    def test_one_passage_is_enough(self) -> None:
        (self.folder / "text").write_text("x" * 17)
        self.assertEqual(len(losses_in(self.output_of("--text text --steps 1"))), 1)

    def test_options_are_explained(self) -> None:
        self.assertIn("--checkpoint FILE", self.output_of("--help"))
        for options in ["--precision int8", "--steps 0", "--dropout 1", "--temperature nan", "--context 17"]:
            self.assertIn(options.split()[0], self.error_of(f"--text text {options}"))
        self.assertIn("--prompt needs a value", self.error_of("--prompt"))
        self.assertIn("--prompt is not UTF-8", self.error_of("--prompt \udce9"))
        self.assertIn("unknown option '--fast'", self.error_of("--fast"))
        self.assertIn("needs --text", self.error_of("--lora 4"))
        self.assertIn("another --output", self.error_of("--text text --output ./tiny"))
        self.assertIn("'text/out'", self.error_of("--text text --output text/out"))
        self.assertIn("'nowhere/run'", self.error_of("--text text --checkpoint nowhere/run"))


class Script(ProgramTest):
    def test_fetches_once_and_keeps_no_half_file(self) -> None:
        self.write_json("tokenizer.json", tiny_model.single_file_tokenizer())
        self.write_json("tokenizer_config.json", {})
        model, requests = self.model, list[str]()

        class Hub(BaseHTTPRequestHandler):
            """Breaks off its first answer with the weights."""

            def do_GET(self) -> None:
                name = self.path.removeprefix("/distilbert/distilgpt2/resolve/main/")
                requests.append(name)
                contents = (model / name).read_bytes()
                self.send_response(200)
                self.send_header("Content-Length", str(len(contents)))
                self.end_headers()
                breaks_off = name == "model.safetensors" and requests.count(name) == 1
                self.wfile.write(contents[:100] if breaks_off else contents)

            def log_message(self, *_: object) -> None:
                pass

        server = HTTPServer(("127.0.0.1", 0), Hub)
        self.addCleanup(server.server_close)
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}/",
            "no_proxy": "127.0.0.1",
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "TAPE_BUILD_DIR": str(BUILD),
        }

        def script(options: str, status: int = 0) -> str:
            return self.run_command(
                [str(SCRIPT), "--threads", "1", *options.split()], status, env=environment
            )

        self.assertIn("'nowhere': No such file", script("--text nowhere", 1))
        self.assertEqual(requests, [])
        (self.folder / "text").write_text("short")
        self.assertIn("too short", script("--text text", 1))
        self.assertNotIn("model.safetensors", requests)

        self.assertIn("Could not fetch", script("", 1))
        self.assertEqual(list((self.folder / "cache").rglob("model.safetensors*")), [])
        self.assertEqual(script("--prompt the"), self.output_of("--prompt the"))
        self.assertEqual(script("--prompt --model"), self.output_of("--prompt --model"))
        self.assertEqual(sorted(requests), sorted([*os.listdir(self.model), "model.safetensors"]))


if __name__ == "__main__":
    unittest.main()
