#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "sweep.h"

static double read_once(const char *text, size_t size, const struct kl_rule *rules, int count)
{
    struct kl_sweeper sweeper = {.ignored = " 253:0 7:1 "};
    struct kl_file file = {"file", rules, count, -1, 0, 0};
    struct kl_source source = {&file, 1, NULL}, *sources[] = {&source};
    double row[2];
    put("file", text, size);
    kl_sweep(&sweeper, sources, 1, row, 2);
    assert(row[0] > 0 && file.fd == -1);
    return row[1];
}

static double find(const char *text, const char *line, const char *key)
{
    return read_once(text, strlen(text), &(struct kl_rule){line, key, 1, 1}, 1);
}

static void test_each_kind_of_file(void)
{
    assert(find("123\n", "", "") == 123);
    assert(find("inactive_anon 1\nactive_anon_x 2\nactive_anon 3", "active_anon", "active_anon") == 3);
    assert(find("some avg10=1.25 total=7\nfull avg10=0.50 total=3\n", "full", "avg10") == 0.5);
    assert(find("anon N1=4 N10=5\n", "anon", "N10") == 5);
    assert(find("file=9 N0=4 N1=5\n", "file", "N1") == 5);
    assert(find("8:0 Read 5\n8:0 Write 1\n8:16 Read 7\nTotal 13\n", "", "Read") == 12);
    assert(find("8:0 \n253:0 rios=100\n53:0 rios=1\n7:10 rios=2\n7:1 rios=9\n", "", "rios") == 3);
    assert(find("usage 18446744073709551615\n", "usage", "usage") > 1.8e19);
}

static void test_what_is_not_a_number_is_absent(void)
{
    const char *texts[] = {"", "\n", "n", "n ", "n\n5", "n max", "n -1", "n 1.2.3", "n 12k", "n nan"};
    for (size_t n = 0; n < sizeof texts / sizeof *texts; n++)
        assert(isnan(find(texts[n], "n", "n")));
    assert(isnan(find("Total 0\n", "", "Read")));
}

static void test_a_sum_with_a_part_missing_is_absent(void)
{
    const struct kl_rule rules[] = {{"a", "a", 1, 1}, {"b", "b", 10, 1}};
    assert(read_once("a 1\nnew 5\nb 2\n", 14, rules, 2) == 21);
    assert(isnan(read_once("a 1\nnew 5\n", 10, rules, 2)));
}

static void test_a_file_too_long_to_hold_is_absent(void)
{
    static char text[70000];
    for (size_t at = 0; at < sizeof text; at += 4)
        memcpy(text + at, "n 1\n", 4);
    assert(read_once(text, 60000, &(struct kl_rule){"", "n", 1, 1}, 1) == 15000);
    assert(isnan(read_once(text, sizeof text, &(struct kl_rule){"", "n", 1, 1}, 1)));
}

static void test_descriptors_are_kept_only_while_there_are_spare_ones(void)
{
    struct kl_rule rules[] = {{"", "", 1, 1}, {"", "", 1, 2}, {"", "", 1, 3}};
    struct kl_file files[] = {
        {"gone", rules, 1, -1, 0, 0}, {"a", rules + 1, 1, -1, 0, 0}, {"a", rules + 2, 1, -1, 0, 0}};
    struct kl_source source = {files, 3, NULL}, *sources[] = {&source};
    struct kl_sweeper sweeper = {1, "", 0, 0};
    double row[4];
    int before = open_descriptors();
    for (int value = 1; value < 4; value++) {
        put("a", (char[]){(char)('0' + value)}, 1);
        kl_sweep(&sweeper, sources, 1, row, 4);
        assert(isnan(row[1]) && row[2] == value && row[3] == value);
        assert(open_descriptors() == before + 1 && sweeper.spare_fds == 0);
    }
    kl_release(&sweeper, &source);
    assert(open_descriptors() == before && sweeper.spare_fds == 1);
}

static void test_a_guarded_file_is_read_when_its_guard_moves_or_fails_or_it_is_old(void)
{
    struct kl_rule rules[] = {{"", "", 1, 1}, {"", "", 1, 2}};
    struct kl_file files[] = {{"total", rules, 1, -1, 0, 0}, {"parts", rules + 1, 1, -1, 1, 0}};
    double row[3], last_row[3] = {0};
    struct kl_source source = {files, 2, last_row}, *sources[] = {&source};
    const struct { const char *total, *parts; double trust_s, lag_s, expected; } steps[] = {
        {"0", "1", 99, 99, 1}, {"0", "2", 99, 99, 1}, /* spared while the guard is still */
        {"5", "3", 99, 99, 3}, {"5", "4", 99, 99, 3}, /* read when it moves */
        {"6", "4", 99, 0, 4}, {"6", "5", 0, 99, 5},   /* and once more after the lag */
        {"6", "6", 99, 0, 6}, {"6", "7", 99, 0, 6},   /* and when it is old */
        {"x", "7", 99, 99, 7}, {"x", "8", 99, 99, 8}, /* a guard that fails spares nothing */
        {"7", NULL, 99, 99, NAN}, {"7", "9", 99, 99, 9}, /* nor is a failure kept */
    };
    for (size_t n = 0; n < sizeof steps / sizeof *steps; n++) {
        struct kl_sweeper sweeper = {0, "", steps[n].trust_s, steps[n].lag_s};
        put("total", steps[n].total, 1);
        if (steps[n].parts)
            put("parts", steps[n].parts, 1);
        else
            unlink("parts");
        kl_sweep(&sweeper, sources, 1, row, 3);
        assert(steps[n].parts ? row[2] == steps[n].expected : isnan(row[2]));
    }
}

/* The sanitizers are the judges here. */
static void test_any_bytes_at_all(void)
{
    const char letters[] = "nn  ==\n\n\t.019:\0\xff";
    const struct kl_rule rules[] = {{"n", "n", 1, 1}, {"", "n", 1, 1}, {"", "", 1, 1}};
    srand(1);
    for (int round = 0; round < 3000; round++) {
        char text[24];
        size_t size = (size_t)rand() % sizeof text;
        for (size_t n = 0; n < size; n++)
            text[n] = letters[(size_t)rand() % (sizeof letters - 1)];
        assert(!(read_once(text, size, rules + round % 3, 1) < 0));
    }
}

int main(void)
{
    test_each_kind_of_file();
    test_what_is_not_a_number_is_absent();
    test_a_sum_with_a_part_missing_is_absent();
    test_a_file_too_long_to_hold_is_absent();
    test_descriptors_are_kept_only_while_there_are_spare_ones();
    test_a_guarded_file_is_read_when_its_guard_moves_or_fails_or_it_is_old();
    test_any_bytes_at_all();
}
