#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/merge_splits.h"
