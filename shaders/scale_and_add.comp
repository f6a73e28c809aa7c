// y = a·x + y: the shader of conv-vulkan's example, and of its compute layer's tests.
#version 450

layout(local_size_x = 64, local_size_x_id = 0) in;
layout(push_constant) uniform Constants { float a; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };

void main() {
    uint at = gl_GlobalInvocationID.x;
    if (at < x.length() && at < y.length()) y[at] += a * x[at];
}
