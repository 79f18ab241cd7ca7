/* A stand-in for libnvidia-ml.so.1, for the real binding to call.
 *
 * Each call reads HOME/cards, so a test can change the hardware under a running daemon. A line is
 * "uuid minor bus-id mig error links", where links is a comma-separated list of bus ids, or "-".
 * HOME/processes has lines of "index pid bytes percent", and a card's use is their sum.
 * HOME/ecc has "index count" for a card with uncorrectable ECC errors.
 * Lines appended to HOME/xids, as "index xid", become events.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9, TIMEOUT = 10 };

struct card { char uuid[96], bus[32], links[1024]; unsigned minor, mig; int error; };
struct pci { char legacy[16]; unsigned numbers[5]; char bus[32]; };
struct memory { unsigned long long total, free, used; };
struct process { unsigned pid; unsigned long long memory; unsigned instances[2]; };
struct sample { unsigned pid; unsigned long long time; unsigned busy, others[3]; };
struct use { unsigned count, busy; unsigned long long memory; struct process running[16]; struct sample samples[16]; };
struct event { void *device; unsigned long long type, data; unsigned instances[2]; };

/* A handle is an index plus one. Returns what every query of that card fails with, if anything. */
static int load(void *handle, struct card *card)
{
    FILE *file = fopen(HOME "/cards", "r");
    int found = file != NULL;
    for (uintptr_t n = 0; found && n < (uintptr_t)handle; n++)
        found = fscanf(file, "%95s %u %31s %u %d %1023s", card->uuid, &card->minor, card->bus,
                       &card->mig, &card->error, card->links) == 6;
    if (file)
        fclose(file);
    return found ? card->error : INVALID_ARGUMENT;
}

#define WITH_CARD struct card card; int error = load(handle, &card); if (error) return error

static int far_end(void *handle, unsigned link, char *bus)
{
    WITH_CARD;
    char *peer = strcmp(card.links, "-") ? strtok(card.links, ",") : NULL;
    while (peer && link--)
        peer = strtok(NULL, ",");
    return peer ? (snprintf(bus, 32, "%s", peer), OK) : NOT_SUPPORTED;
}

static struct use use_of(void *handle)
{
    struct use use = {0};
    unsigned index, pid, busy;
    unsigned long long memory;
    FILE *file = fopen(HOME "/processes", "r");
    while (file && use.count < 16 && fscanf(file, "%u %u %llu %u", &index, &pid, &memory, &busy) == 4)
        if (index + 1 == (uintptr_t)handle) {
            use.running[use.count] = (struct process){pid, memory};
            use.samples[use.count++] = (struct sample){pid, 1, busy};
            use.busy += busy;
            use.memory += memory;
        }
    if (file)
        fclose(file);
    return use;
}

int nvmlInitWithFlags(unsigned flags) { return access(HOME "/cards", R_OK) ? NO_DRIVER : OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "an error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "570.1"); return OK; }

int nvmlDeviceGetCount_v2(unsigned *count)
{
    struct card card;
    for (*count = 0; load((void *)(uintptr_t)(*count + 1), &card) != INVALID_ARGUMENT; ++*count)
        ;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle)
{
    struct card card;
    return load(*handle = (void *)(uintptr_t)(index + 1), &card);
}

int nvmlDeviceGetUUID(void *handle, char *text, unsigned size)
{ WITH_CARD; snprintf(text, size, "%s", card.uuid); return OK; }

int nvmlDeviceGetName(void *handle, char *text, unsigned size)
{ WITH_CARD; snprintf(text, size, "NVIDIA A100 80GB"); return OK; }

int nvmlDeviceGetMinorNumber(void *handle, unsigned *minor)
{ WITH_CARD; *minor = card.minor; return OK; }

int nvmlDeviceGetPciInfo_v3(void *handle, struct pci *pci)
{ WITH_CARD; strcpy(pci->bus, card.bus); return OK; }

int nvmlDeviceGetMemoryInfo(void *handle, struct memory *memory)
{ WITH_CARD; memory->total = 80ULL << 30; memory->used = use_of(handle).memory; return OK; }

int nvmlDeviceGetUtilizationRates(void *handle, unsigned *percents)
{ WITH_CARD; percents[0] = use_of(handle).busy; return OK; }

/* As with an older driver, the call for graphics processes is missing. */
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, struct process *into)
{
    WITH_CARD;
    struct use use = use_of(handle);
    unsigned room = *count;
    if ((*count = use.count) > room)
        return TOO_SMALL;
    if (into)
        memcpy(into, use.running, use.count * sizeof *into);
    return OK;
}

int nvmlDeviceGetProcessUtilization(void *handle, struct sample *into, unsigned *count, unsigned long long since)
{
    WITH_CARD;
    struct use use = use_of(handle);
    unsigned room = *count;
    if (!use.busy)
        return NOT_FOUND;
    if ((*count = use.count) > room)
        return TOO_SMALL;
    memcpy(into, use.samples, use.count * sizeof *into);
    return OK;
}

int nvmlDeviceGetTotalEccErrors(void *handle, int kind, int counter, unsigned long long *count)
{
    WITH_CARD;
    enum { UNCORRECTED = 1, VOLATILE = 0 };
    FILE *file = fopen(HOME "/ecc", "r");
    unsigned index;
    if (!file || fscanf(file, "%u %llu", &index, count) != 2 || index + 1 != (uintptr_t)handle)
        *count = 0;
    if (file)
        fclose(file);
    return kind == UNCORRECTED && counter == VOLATILE ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending)
{ WITH_CARD; *current = *pending = card.mig; return OK; }

int nvmlDeviceGetNvLinkState(void *handle, unsigned link, unsigned *active)
{ char bus[32]; *active = 1; return far_end(handle, link, bus); }

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void *handle, unsigned link, struct pci *pci)
{ return far_end(handle, link, pci->bus); }

static long offset; /* of the next event in HOME/xids */

/* As with the real library, a new set hears nothing of what came before it. */
int nvmlEventSetCreate(void **set)
{
    struct stat earlier;
    offset = stat(HOME "/xids", &earlier) ? 0 : earlier.st_size;
    *set = set;
    return OK;
}

int nvmlDeviceRegisterEvents(void *handle, unsigned long long types, void *set) { WITH_CARD; return OK; }

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned timeout_ms)
{
    for (unsigned waited = 0; waited < timeout_ms; waited += 10, usleep(10000)) {
        FILE *file = fopen(HOME "/xids", "r");
        unsigned index;
        int found = file && !fseek(file, offset, SEEK_SET) && fscanf(file, "%u %llu", &index, &event->data) == 2;
        if (found)
            offset = ftell(file);
        if (file)
            fclose(file);
        if (found) {
            event->device = (void *)(uintptr_t)(index + 1);
            return OK;
        }
    }
    return TIMEOUT;
}
