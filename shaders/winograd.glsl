// Winograd's minimal filtering F(4×4, 3×3): a tile of 6×6 pixels becomes 36 points, each point is a
// matrix product over the channels, and the products become 4×4 outputs.
//
// A line's points are 0, ±NEAR, ±FAR and infinity, as in cpu-kernels' `winograd.rs`, which transforms
// the filters and derives the formulas. Points are stored as point, quad, tile. An invocation has one
// quad of one tile, and a pass's terms are its tiles.

const float NEAR = 0.625, FAR = 1.5;
const uint SIDE = 6, OUTPUTS = 4;

layout(local_size_x_id = 9) in;
layout(constant_id = 4) const uint DILATION_Y = 1;
layout(constant_id = 5) const uint DILATION_X = 1;

// Set once a result is NaN or infinite. The direct shader then computes all of them again.
layout(binding = 5) buffer Flag { uint is_flagged; };

uint pass_tiles() {
    return pass.end_term - pass.first_term;
}

// Among the pass's.
uint own_tile() {
    return workgroup().x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
}

// The column, row and image of the tile's first output. With a dilation, a tile's pixels lie that
// far apart, and neighbouring tiles interleave.
uvec3 first_output() {
    uvec2 dilation = uvec2(DILATION_X, DILATION_Y), span = OUTPUTS * dilation;
    uvec2 tiles = (uvec2(pass.width, pass.height) + span - 1) / span * dilation;
    uint tile = pass.first_term + own_tile(), row = tile / tiles.x, image = row / tiles.y;
    uvec2 at = uvec2(tile - row * tiles.x, row - image * tiles.y);
    return uvec3(at / dilation * span + at % dilation, image);
}
