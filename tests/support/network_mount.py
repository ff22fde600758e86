"""Makes a process see a file system like some network mounts: no locks, modes or folder syncs."""

import subprocess

SOURCE = r"""
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fail(int error) { errno = error; return -1; }

int fsync(int fd) {
  struct stat status;
  if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) return fail(FOLDER_SYNC_ERROR);
  return syscall(SYS_fsync, fd);
}

#ifndef ONLY_SYNC
int flock(int fd, int operation) { return fail(ENOSYS); }
int chmod(const char* path, mode_t mode) { return fail(EPERM); }
int control(int fd, int command, void* argument) __asm__("fcntl");
int control(int fd, int command, void* argument) {
  return command == F_OFD_SETLK ? fail(ENOSYS) : syscall(SYS_fcntl, fd, command, argument);
}
#endif
"""


def network_mount(folder, folder_sync_error="EINVAL", only_sync=False):
    """Builds a library in `folder`, and returns its path, for LD_PRELOAD."""
    library = folder / f"mount-{folder_sync_error}.so"
    flags = ["-D_GNU_SOURCE", f"-DFOLDER_SYNC_ERROR={folder_sync_error}"]
    flags += ["-DONLY_SYNC"] if only_sync else []
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return library
