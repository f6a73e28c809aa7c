// Functions of single values, as `Step` in graph has them. A value is a word, so that integers keep
// their bits. `arrays/table.rs` in graph-gpu gives each step its code.

CONSTANT uint ADD = 0, SUBTRACT = 1, MULTIPLY = 2, DIVIDE = 3, REMAINDER = 4, POWER = 5;
CONSTANT uint LARGER = 6, SMALLER = 7, EQUAL = 8, LESS = 9, LESS_OR_EQUAL = 10;
// Added to one of those.
CONSTANT uint OF_INTEGERS = 16;
CONSTANT uint CHOOSE = 32, LOGISTIC = 33, SWISH = 34, TANH = 35, ERF = 36, EXACT_GELU = 37;
CONSTANT uint TANH_GELU = 38, CLIP = 39, HARD_SIGMOID = 40, HARD_SWISH = 41, LEAKY_RELU = 42;
CONSTANT uint ABS = 43, SQRT = 44, EXP = 45, LOG = 46, SIN = 47, COS = 48, FLOOR = 49, CEIL = 50;
CONSTANT uint TO_INTEGER = 51, TO_FLOAT = 52, WRAP = 53;

CONSTANT uint SIGN = 0x80000000u, NOT_A_NUMBER = 0x7fc00000u;

// By its bits, since a shader's compiler may assume that there is none.
DEVICE bool is_nan(float x) {
    return (floatBitsToUint(x) & ~SIGN) > 0x7f800000u;
}

DEVICE float clip(float x, float least, float most) {
    return is_nan(x) ? x : x < least ? least : x > most ? most : x;
}

// 1 - erf(x) from zero up, by formula 7.1.26 of Abramowitz and Stegun.
DEVICE float complementary_erf(float x) {
    float t = 1.f / (1.f + 0.3275911f * x);
    float series = ((1.0614054f * t - 1.453152f) * t + 1.4214138f) * t - 0.28449672f;
    return (series * t + 0.2548296f) * t * exp(-x * x);
}

// Between -π and π. A turn is taken in two parts, the first so short that its multiples are exact.
DEVICE float without_turns(float x) {
    float turns = roundEven(x * 0.15915494f);
    return clip(fma(turns, -1.9353072e-3f, fma(turns, -6.28125f, x)), -3.1415927f, 3.1415927f);
}

DEVICE float of_float(uint code, float x, float a, float b) {
    if (code == LOGISTIC) return sigmoid(x);
    if (code == SWISH) return x * sigmoid(x);
    if (code == TANH) return 2.f * sigmoid(2.f * x) - 1.f;
    if (code == ERF) return (x < 0.f ? -1.f : 1.f) * (1.f - complementary_erf(abs(x)));
    if (code == EXACT_GELU) {
        float size = clip(abs(x), 0.f, 20.f);
        return (x < 0.f ? 0.f : x) - 0.5f * size * complementary_erf(size * 0.70710678f);
    }
    if (code == TANH_GELU) return gated(GELU, floatBitsToUint(1.5957691f), 0, x, 1.f);
    if (code == CLIP) return clip(x, a < b ? a : b, b);
    if (code == HARD_SIGMOID) return clip(a * x + b, 0.f, 1.f);
    if (code == HARD_SWISH) return x * clip(a * x + b, 0.f, 1.f);
    if (code == LEAKY_RELU) return x < 0.f ? a * x : x;
    if (code == ABS) return abs(x);
    if (code == SQRT) return sqrt(x);
    if (code == EXP) return exp(x);
    if (code == LOG) return log(x);
    if (code == SIN) return sin_near_zero(without_turns(x));
    if (code == COS) return cos_near_zero(without_turns(x));
    return code == FLOOR ? floor(x) : -floor(-x);
}

// `a` and `b` are the step's settings.
DEVICE uint unary(uint code, uint word, uint a, uint b) {
    float x = uintBitsToFloat(word);
    if (code == TO_INTEGER)
        return is_nan(x) ? 0u : x >= 2147483648.f ? ~SIGN : x < -2147483648.f ? SIGN : uint(int(x));
    if (code == TO_FLOAT) return floatBitsToUint(float(int(word)));
    if (code == WRAP) return b != 0 ? uint(int(word << (32 - a)) >> (32 - a)) : word << (32 - a) >> (32 - a);
    return floatBitsToUint(of_float(code, x, uintBitsToFloat(a), uintBitsToFloat(b)));
}

DEVICE float power(float a, float b) {
    if (b == 0.f || a == 1.f) return 1.f;
    float size = exp(b * log(abs(a)));
    if (a >= 0.f) return size;
    if (floor(b) != b) return uintBitsToFloat(NOT_A_NUMBER);
    return floor(b / 2.f) == b / 2.f ? size : -size;
}

DEVICE uint of_floats(uint code, float a, float b) {
    if (code >= EQUAL) {
        bool holds = code == EQUAL ? a == b : code == LESS ? a < b : a <= b;
        return holds && !is_nan(a) && !is_nan(b) ? 1u : 0u;
    }
    if (code == LARGER || code == SMALLER)
        return floatBitsToUint(is_nan(a) || (!is_nan(b) && (code == LARGER ? a > b : a < b)) ? a : b);
    if (code == POWER) return floatBitsToUint(power(a, b));
    return floatBitsToUint(code == ADD ? a + b : code == SUBTRACT ? a - b : code == MULTIPLY ? a * b : a / b);
}

DEVICE uint size_of(uint integer) {
    return integer >= SIGN ? 0u - integer : integer;
}

// The integer that is nearest to so large a one, with the sign of `sign`.
DEVICE uint with_sign(uint size, uint sign) {
    return sign >= SIGN ? 0u - min(size, SIGN) : min(size, ~SIGN);
}

DEVICE uint product_of(uint a, uint b) {
    uint size = multiply_high(size_of(a), size_of(b)) != 0 ? SIGN : size_of(a) * size_of(b);
    return with_sign(size, a ^ b);
}

DEVICE uint integer_power(uint a, uint b) {
    if (size_of(a) == 1) return b % 2 == 1 ? a : 1u;
    if (b >= SIGN) return a == 0 ? ~SIGN : 0u;
    uint result = 1;
    // After so many, only the sign can change.
    NO_UNROLL for (uint left = min(b, 32 + b % 2); left > 0; left--) result = product_of(result, a);
    return result;
}

DEVICE uint of_integers(uint code, uint a, uint b) {
    uint limit = with_sign(SIGN, a);
    if (code == ADD) return ((a ^ (a + b)) & (b ^ (a + b))) >= SIGN ? limit : a + b;
    if (code == SUBTRACT) return ((a ^ b) & (a ^ (a - b))) >= SIGN ? limit : a - b;
    if (code == MULTIPLY) return product_of(a, b);
    if (code == DIVIDE) return b == 0 ? 0u : with_sign(size_of(a) / size_of(b), a ^ b);
    if (code == REMAINDER) return b == 0 ? 0u : with_sign(size_of(a) % size_of(b), a);
    if (code == POWER) return integer_power(a, b);
    if (code == LARGER || code == SMALLER) return (int(a) > int(b)) == (code == LARGER) ? a : b;
    return (code == EQUAL ? a == b : code == LESS ? int(a) < int(b) : int(a) <= int(b)) ? 1u : 0u;
}

DEVICE uint binary(uint code, uint a, uint b) {
    if (code >= OF_INTEGERS) return of_integers(code - OF_INTEGERS, a, b);
    return of_floats(code, uintBitsToFloat(a), uintBitsToFloat(b));
}
