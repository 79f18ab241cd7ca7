/* resctrl: mount it, and move threads between its groups. */
#pragma once

/* Mount a file system that needs no device, in the mount namespace that `namespace_file` stands
 * for. One made in our own would end with us, and take every group along. Returns 0 or an errno. */
int kl_mount_in(const char *namespace_file, const char *type, const char *target);

/* Write each thread's id to a group's tasks file. Kernels before 6.7 take only one in a write.
 * Returns 0 or the first errno. A thread that has ended is no error. */
int kl_move_tasks(const char *tasks_file, const int *tids, int count);
