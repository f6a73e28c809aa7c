// Nothing but independent multiply-adds, whose time tells the most that a device can compute.
#version 450
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROUNDS = 1;
layout(constant_id = 2) const uint CHAINS = 1;
layout(constant_id = 3) const uint STEPS = 1;

// The compiler can know neither the factors, nor that the result is never written.
layout(binding = 0) buffer Numbers { float factor, addend, result; };

void main() {
    float chains[CHAINS], times = factor, plus = addend, total = 0;
    [[unroll]] for (uint at = 0; at < CHAINS; at++) chains[at] = gl_GlobalInvocationID.x + at;
    for (uint turn = 0; turn < ROUNDS; turn++) {
        [[unroll]] for (uint step = 0; step < STEPS; step++) {
            [[unroll]] for (uint at = 0; at < CHAINS; at++) chains[at] = fma(chains[at], times, plus);
        }
    }
    [[unroll]] for (uint at = 0; at < CHAINS; at++) total += chains[at];
    if (total < 0) result = total;
}
