// Faults for a program that this is preloaded into.
//
// - After SIGURG, the program's next look at the clock fails. Rust's standard library panics then.
// - Files in the folder FAULTS_FULL_FOLDER take 64 bytes, and then the disk is full.
// - Those in FAULTS_FULL_SERVER take all, and only a sync says that the disk is full, as on NFS.
// - With FAULTS_NAMED_DRAFTS, /proc/self/fd seems empty, so drafts need names, as on NFS.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { ROOM = 64 };

static atomic_int is_armed;

static void arm(int signal) { is_armed = signal; }

__attribute__((constructor)) static void listen_for_the_signal(void) { signal(SIGURG, arm); }

// And not MPI's, which would ignore the failure.
static int is_in_the_program(void *code) {
    Dl_info caller, program;
    return dladdr(code, &caller) && dladdr((void *)getauxval(AT_ENTRY), &program) &&
           caller.dli_fbase == program.dli_fbase;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (is_armed && is_in_the_program(__builtin_return_address(0)) &&
        atomic_exchange(&is_armed, 0)) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_clock_gettime, clock, time);
}

static int is_in_the_folder(int file, const char *variable) {
    const char *folder = getenv(variable);
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return folder && readlink(link, path, sizeof path - 1) > 0 && strstr(path, folder) == path;
}

ssize_t write(int file, const void *bytes, size_t count) {
    if (is_in_the_folder(file, "FAULTS_FULL_FOLDER")) {
        off_t room = ROOM - lseek(file, 0, SEEK_CUR);
        if (room <= 0) {
            errno = ENOSPC;
            return -1;
        }
        count = count < (size_t)room ? count : (size_t)room;
    }
    return syscall(SYS_write, file, bytes, count);
}

int fdatasync(int file) {
    if (is_in_the_folder(file, "FAULTS_FULL_SERVER")) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_fdatasync, file);
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    // The standard library tries a null path, to see whether the call exists.
    const char *volatile given = path;
    if (getenv("FAULTS_NAMED_DRAFTS") && given && strstr(given, "/proc/self/fd/") == given) {
        errno = ENOENT;
        return -1;
    }
    return syscall(SYS_statx, folder, given, flags, mask, status);
}
