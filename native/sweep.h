/* Read numbers from many small kernel files in one call, so that no interpreter lock is held. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Where a number is, in text whose words are parted by spaces or "=". */
struct kl_rule {
    const char *line; /* the first word of its line; "" sums over all lines */
    const char *key;  /* the word before it; "" if the number is the line's first word */
    double scale;
    int column; /* rules that share a column are added up */
};

struct kl_file {
    const char *path;
    const struct kl_rule *rules;
    int rule_count;
    int fd;    /* -1 unless it is being kept open */
    int guard; /* if not 0, a column of an earlier file: while that stays the same, so does this */
    double due_at_s; /* when it must be read, whatever its guard says */
};

/* The files that fill one row: in practice, those of one cgroup. */
struct kl_source {
    struct kl_file *files;
    int file_count;
    double *last_row; /* needed only by guards */
};

struct kl_sweeper {
    int spare_fds;       /* how many more files may be kept open; the rest are opened each time */
    const char *ignored; /* first words of lines that sums leave out, as " 253:0 7:1 " */
    double trust_s;      /* how long a guard can spare its file from being read */
    double lag_s;        /* the same once the guard has moved: its file may be this far behind */
};

/* Fill `count` rows of `width` columns. Column 0 gets the time of the row's reading, in seconds of
 * CLOCK_MONOTONIC. A number that could not be read is NaN. */
void kl_sweep(struct kl_sweeper *sweeper, struct kl_source **sources, size_t count, double *table,
              size_t width);

/* Close the files that are being kept open for a source. */
void kl_release(struct kl_sweeper *sweeper, struct kl_source *source);
