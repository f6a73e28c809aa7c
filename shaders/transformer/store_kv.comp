#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/store_kv.h"
