// The eager API: tensors, ops, the gradient tape, transforms and optimizers.
// Include this header, not its parts: how they are split may change.
#pragma once

#include "tape/api/batches.h"
#include "tape/api/creation.h"
#include "tape/api/errors.h"
#include "tape/api/forward_accumulator.h"
#include "tape/api/gradient_tape.h"
#include "tape/api/indexing.h"
#include "tape/api/lbfgs.h"
#include "tape/api/operand.h"
#include "tape/api/ops.h"
#include "tape/api/optim.h"
#include "tape/api/random.h"
#include "tape/api/runtime.h"
#include "tape/api/shape.h"
#include "tape/api/tensor.h"
#include "tape/api/transforms.h"
#include "tape/api/variable.h"
