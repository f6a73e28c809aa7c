// The `.h` files of `kernels/transformer/` are written once, in what GLSL and CUDA C++ have in
// common. This is GLSL's side of that, and `dialect.cuh` there is CUDA's.
//
// A shader is compiled for plain Vulkan 1.1, and for each of the variants that it lists.

#extension GL_EXT_control_flow_attributes : require
#ifdef SUBGROUPS
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef BYTE_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#ifdef HALF_FLOATS
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

layout(local_size_x_id = 0) in;
const uint THREADS = gl_WorkGroupSize.x;

layout(push_constant) uniform Launch {
    uint numbers[22];
    uint groups;
};

#define DEVICE
#define CONSTANT const
#define UNROLL [[unroll]]
#define NO_UNROLL
#define OVERLAP_LOADS
// Dispatches never overlap.
#define wait_for_earlier_kernels()
#define READS(at, T, name)                              \
    layout(binding = at) readonly buffer name##_block { \
        T name[];                                       \
    };
#define WRITES(at, T, name)                    \
    layout(binding = at) buffer name##_block { \
        T name[];                              \
    };
#define NUMBER(index, name) uint name = numbers[index];
#define SHARED(T, name, len) shared T name[len];
#define sin_near_zero sin
#define cos_near_zero cos

#ifdef SUBGROUPS
layout(constant_id = 1) const uint LANES = 1;
#define lane_xor subgroupShuffleXor
#else
// Each thread is then a subgroup of its own, and all reductions go through shared memory.
const uint LANES = 1;
#define lane_xor(own, lanes) (own)
#endif

#ifdef BYTE_DOT
#define HAS_BYTE_DOT
// OpSDot, with the capabilities DotProduct and DotProductInput4x8BitPacked. GLSL's own name for it
// needs a compiler of 2025.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6019, 6018 ],
                  id = 4450) int signed_dot(uint a, uint b, spirv_literal int packing);
#define dot_bytes(a, b, sum) (signed_dot(a, b, 0) + (sum))
#endif

uint multiply_high(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

uint look_up(uvec4 levels, uint codes) {
    uvec4 each = uvec4(codes, codes >> 8, codes >> 16, codes >> 24);
    uvec4 is_odd = each & 4, is_high = each & 8;
    uvec4 low = mix(levels.xxxx, levels.yyyy, bvec4(is_odd));
    uvec4 high = mix(levels.zzzz, levels.wwww, bvec4(is_odd));
    uvec4 bytes = mix(low, high, bvec4(is_high)) >> (each & 3) * 8 & 255;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

#include "../../kernels/transformer/common.h"

void run(uint group, uint thread);

// More groups than one axis takes are folded onto two.
void main() {
    uint group = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    if (group < groups) run(group, gl_LocalInvocationID.x);
}
