// What every shader of the backend is told, as `Constants` in conv-vulkan's `backend/passes.rs`.
//
// A tensor is stored as image, quad, row, column, where a quad is a vec4 of four channels. The
// lanes past the last channel may hold anything. A large tensor is cut into parts, and a pass adds
// what one part of the input gives to one region of one part of the output.

struct Part {
    uint quads, height, width;
    // The tensor's number for the part's first quad.
    uint first_quad;
    // Where the region starts within the part. In the input that is its first window's corner,
    // which may lie before the part: all such sums wrap round, and are then past its end.
    uint image, y, x;
};

layout(push_constant) uniform Pass {
    Part source, target;
    uint images, height, width;
    uint first_channel, end_channel;
    // Of each output's sum, or of its window.
    uint first_term, end_term;
    // The filters that are bound, in rows of four.
    uint first_row, rows;
    // Where a dispatch has been cut up, its first workgroup.
    uint workgroup_x, workgroup_y, workgroup_z;
    uint is_first, has_addend;
    // Whether the pass is only there in case Winograd's has met a NaN or an infinity.
    uint waits_for_flag;
    // Results below it are raised to it.
    float floor;
    // Of an average.
    float scale;
} pass;

layout(binding = 0) readonly buffer Source { vec4 source[]; };
layout(binding = 1) buffer Target { vec4 target[]; };

uvec3 workgroup() {
    return gl_WorkGroupID + uvec3(pass.workgroup_x, pass.workgroup_y, pass.workgroup_z);
}

uint region_pixels() {
    return pass.images * pass.height * pass.width;
}

// The column, row and image of one of the region's pixels. Those past the end repeat the last.
uvec3 locate(uint pixel) {
    pixel = min(pixel, region_pixels() - 1);
    uint row = pixel / pass.width, image = row / pass.height;
    return uvec3(pixel - row * pass.width, row - image * pass.height, image);
}

uint plane(Part part) {
    return part.height * part.width;
}

// Where a pixel would lie in the tensor's quad 0.
uint place(Part part, uvec3 at) {
    uint quads = (part.image + at.z) * part.quads - part.first_quad;
    return (quads * part.height + part.y + at.y) * part.width + part.x + at.x;
}
