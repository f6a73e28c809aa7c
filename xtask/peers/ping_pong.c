/* The peer of `convoy bench comm`: the same ping-pong, with plain MPI calls.
 * With an argument, it tells MPI that the process has other threads, as Convoy must. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHORT_BYTES = 8, LONG_BYTES = 4 << 20, RUNS = 15 };

static int compare(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double one_way_seconds(int rank, int bytes, int trips) {
    char *ball = memset(malloc(bytes), 1, bytes);
    double times[RUNS];
    for (int run = 0; run < RUNS; run++) {
        double start = MPI_Wtime();
        for (int hit = 0; hit < 2 * trips; hit++) {
            if (hit % 2 == rank)
                MPI_Send(ball, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(ball, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        times[run] = MPI_Wtime() - start;
    }
    free(ball);
    qsort(times, RUNS, sizeof *times, compare);
    return times[RUNS / 2] / (2 * trips);
}

int main(int argc, char **argv) {
    int rank, level;
    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double latency_us = one_way_seconds(rank, SHORT_BYTES, 20000) * 1e6;
    double gb_per_s = LONG_BYTES / one_way_seconds(rank, LONG_BYTES, 20) / 1e9;
    if (rank == 0)
        printf("{\"latency_us\": %f, \"gb_per_s\": %f}\n", latency_us, gb_per_s);
    return MPI_Finalize();
}
