// Prints what some threads can do at best, as JSON: float operations and bytes read in a second, and the
// time that a cache line takes from one of them to another.
//
// usage: limits THREADS

#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef long Words __attribute__((vector_size(VECTOR_BYTES)));

enum { REPEATS = 7, SUMS = 12, STEPS = 5000000, LINE = 64, HOPS = 20000 };
// For each thread: far more than any cache holds.
static const size_t BYTES = (size_t)256 << 20;
static char *memory;
static volatile double kept;

static double multiply(int unused) {
    (void)unused;
    Floats sums[SUMS], factor = (Floats){0} + (float)kept * 0 + 0.5f;
    for (int at = 0; at < SUMS; at++) sums[at] = factor + (float)at;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 16
        for (int at = 0; at < SUMS; at++) sums[at] = sums[at] * factor + factor;
    }
    for (int at = 1; at < SUMS; at++) sums[0] += sums[at];
    for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(float); lane++) kept += sums[0][lane];
    return 2.0 * STEPS * SUMS * VECTOR_BYTES / sizeof(float);
}

// So many distant runs side by side.
static double read_runs(int runs) {
    const char *own = memory + BYTES * omp_get_thread_num();
    size_t len = BYTES / runs - 71 * LINE;
    Words bits = {0};
    for (size_t at = 0; at < len; at += LINE) {
        for (int run = 0; run < runs; run++) {
            const char *line = own + run * len + at;
            __builtin_prefetch(line + 12 * LINE);
            for (int part = 0; part < LINE; part += VECTOR_BYTES) bits ^= *(const Words *)(line + part);
        }
    }
    for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(long); lane++) kept += bits[lane] & 1;
    return (double)len * runs;
}

static double hop(int unused) {
    (void)unused;
    static _Alignas(2 * LINE) atomic_int count;
#pragma omp single
    count = 0;
    int own = omp_get_thread_num();
    for (int turn = own; own < 2 && turn < HOPS; turn += 2) {
        while (count != turn) {}
        count = turn + 1;
    }
    return own == 0 ? HOPS : 0;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_rate(double (*work)(int), int argument) {
    double rates[REPEATS];
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = omp_get_wtime(), done = 0;
#pragma omp parallel reduction(+ : done)
        done += work(argument);
        rates[repeat] = done / (omp_get_wtime() - start);
    }
    qsort(rates, REPEATS, sizeof *rates, compare);
    return rates[REPEATS / 2];
}

int main(int count, char **arguments) {
    int threads = count == 2 ? atoi(arguments[1]) : 0;
    size_t bytes = BYTES * threads;
    memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (threads < 2 || memory == MAP_FAILED) {
        fputs("limits: needs a number of threads from 2 up, and 256 MiB for each\n", stderr);
        return 1;
    }
    madvise(memory, bytes, MADV_HUGEPAGE);
    omp_set_num_threads(threads);
#pragma omp parallel for
    for (size_t at = 0; at < bytes / sizeof at; at++) ((size_t *)memory)[at] = at;

    double one = median_rate(read_runs, 1), four = median_rate(read_runs, 4);
    printf("{\"operations\": %g, \"bytes\": %g, \"bytes_in_one_run\": %g, \"hop_seconds\": %g}\n",
           median_rate(multiply, 0), one > four ? one : four, one, 1 / median_rate(hop, 0));
}
