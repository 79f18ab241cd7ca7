#include "sweep.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_BYTES = 65536 }; /* io.stat on a host with some hundreds of disks */

static bool is_gap(char c)
{
    return c == ' ' || c == '\t' || c == '=';
}

static const char *skip_gap(const char *at)
{
    while (is_gap(*at))
        at++;
    return at;
}

static size_t word_length(const char *word)
{
    return strcspn(word, " \t=\n");
}

static const char *next_line(const char *at)
{
    const char *end = strchr(at, '\n');
    return end && end[1] ? end + 1 : NULL;
}

static bool is_word(const char *at, const char *word)
{
    if (*at != *word)
        return false;
    size_t length = strlen(word);
    return strncmp(at, word, length) == 0 && is_gap(at[length]);
}

/* Not strtod, which follows the locale and would take "nan" or "-1" for a reading. */
static double parse_number(const char *at)
{
    const char *end = at + word_length(at);
    double digits = 0, divisor = 0;
    if (*at < '0' || *at > '9')
        return NAN;
    for (; at < end; at++) {
        if (*at == '.' && divisor == 0) {
            divisor = 1;
        } else if (*at >= '0' && *at <= '9') {
            digits = digits * 10 + (*at - '0');
            divisor *= 10;
        } else {
            return NAN;
        }
    }
    return divisor > 0 ? digits / divisor : digits;
}

static double number_after(const char *line, const char *key)
{
    if (!*key)
        return parse_number(line);
    for (const char *at = line; *at && *at != '\n'; at = skip_gap(at + word_length(at)))
        if (is_word(at, key))
            return parse_number(skip_gap(at + strlen(key)));
    return NAN;
}

static bool is_ignored(const char *line, const char *ignored)
{
    size_t length = word_length(line);
    for (const char *at = skip_gap(ignored); *at; at = skip_gap(at + strcspn(at, " ")))
        if (strncmp(at, line, length) == 0 && at[length] == ' ')
            return true;
    return false;
}

static double find(const char *text, const struct kl_rule *rule, const char *ignored)
{
    double sum = NAN;
    for (const char *line = text; line; line = next_line(line)) {
        if (*rule->line) {
            if (is_word(line, rule->line))
                return number_after(line, rule->key);
        } else if (!is_ignored(line, ignored)) {
            double number = number_after(line, rule->key);
            if (!isnan(number))
                sum = isnan(sum) ? number : sum + number;
        }
    }
    return sum;
}

static void drop(struct kl_sweeper *sweeper, struct kl_file *file)
{
    if (file->fd >= 0) {
        close(file->fd);
        file->fd = -1;
        sweeper->spare_fds++;
    }
}

static bool read_file(struct kl_sweeper *sweeper, struct kl_file *file, char *text)
{
    ssize_t size = file->fd >= 0 ? pread(file->fd, text, MOST_BYTES, 0) : -1;
    if (size < 0) { /* A kept descriptor dies with its cgroup, whose path may since be in new use. */
        drop(sweeper, file);
        int fd = open(file->path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return false;
        size = read(fd, text, MOST_BYTES);
        if (size >= 0 && sweeper->spare_fds > 0) {
            file->fd = fd;
            sweeper->spare_fds--;
        } else {
            close(fd);
        }
    }
    if (size < 0 || size == MOST_BYTES) /* a sum over part of a file would be wrong */
        return false;
    text[size] = '\0';
    return true;
}

static void fill(double *row, const struct kl_file *file, const char *text, const char *ignored)
{
    const struct kl_rule *end = file->rules + file->rule_count;
    for (const struct kl_rule *rule = file->rules; rule < end; rule++)
        if (isnan(row[rule->column]))
            row[rule->column] = 0;
    for (const struct kl_rule *rule = file->rules; rule < end; rule++)
        row[rule->column] += find(text, rule, ignored) * rule->scale;
}

static void take(struct kl_sweeper *sweeper, struct kl_file *file, char *text, double *row,
                 const double *last_row)
{
    bool is_still = file->guard && row[file->guard] == last_row[file->guard];
    if (is_still && row[0] < file->due_at_s) {
        for (int n = 0; n < file->rule_count; n++)
            row[file->rules[n].column] = last_row[file->rules[n].column];
    } else if (read_file(sweeper, file, text)) {
        fill(row, file, text, sweeper->ignored);
        file->due_at_s = row[0] + (is_still ? sweeper->trust_s : sweeper->lag_s);
    } else {
        file->due_at_s = 0;
    }
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void kl_sweep(struct kl_sweeper *sweeper, struct kl_source **sources, size_t count, double *table,
              size_t width)
{
    char *text = malloc(MOST_BYTES + 1); /* musl's threads have small stacks */
    for (size_t n = 0; n < count; n++) {
        double *row = table + n * width;
        row[0] = now_s();
        for (size_t column = 1; column < width; column++)
            row[column] = NAN;
        for (int f = 0; text && f < sources[n]->file_count; f++)
            take(sweeper, &sources[n]->files[f], text, row, sources[n]->last_row);
        if (sources[n]->last_row)
            memcpy(sources[n]->last_row, row, width * sizeof *row);
    }
    free(text);
}

void kl_release(struct kl_sweeper *sweeper, struct kl_source *source)
{
    for (int f = 0; f < source->file_count; f++)
        drop(sweeper, &source->files[f]);
}
