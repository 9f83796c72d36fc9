/* Runs a controller on the rows that QEMU loaded into memory, and writes the results to a file of the host's. */
#include <stdint.h>

#include "controller.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COUNT REGISTER(0x20100000)
#define ARGUMENTS ((const REAL *)0x20100008)
#define RESULTS ((uint32_t *)0x20200000)
#define STACK ((volatile uint32_t *)0x20000000)
#define PAINT 0xA5C3A5C3u

/* One call reads a row of READS numbers, and writes one of WRITES. */
#if defined(UPDATE)
#define READS (CONTROLLER_NY + CONTROLLER_NP)
#define WRITES CONTROLLER_NU
#define CALL(row, result) controller_update(&state, row, row + CONTROLLER_NY, result)
#elif defined(GUARD)
#define READS (CONTROLLER_NY + CONTROLLER_NP + CONTROLLER_NU)
#define WRITES CONTROLLER_NU
#define CALL(row, result) controller_guard(&state, row, row + CONTROLLER_NY, row + CONTROLLER_NY + CONTROLLER_NP, result)
#define controller_selftest controller_check_selftest
#elif defined(CHECK)
#define READS CONTROLLER_NX
#define WRITES 1
#define CALL(row, result) (*(result) = (REAL)controller_check(row))
#define controller_selftest controller_check_selftest
#else
#define READS CONTROLLER_NX
#define WRITES CONTROLLER_NU
#define CALL(row, result) controller_step(row, result)
#endif

static uint32_t host(uint32_t operation, const void *block)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static __attribute__((noinline)) void run(void)
{
    REAL *results = (REAL *)(RESULTS + 4);
    uint32_t open[3] = {(uint32_t) "results.bin", 5, 11}, write[3], i;
    const uint32_t count = COUNT;
    volatile uint32_t *top, *word;
    controller_state state;
    REGISTER(0xE000E014) = 0xFFFFFF; /* SysTick counts down from here, on the core's clock. */
    REGISTER(0xE000E010) = 5;
    RESULTS[0] = (uint32_t)controller_selftest();
    controller_init(&state);
    /* The paint that is gone afterwards shows how deep the calls went. */
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (word = STACK; word < top; ++word) *word = PAINT;
    RESULTS[1] = REGISTER(0xE000E018);
    for (i = 0; i < count; ++i) {
        CALL(ARGUMENTS + i * READS, results + i * WRITES);
    }
    RESULTS[1] -= REGISTER(0xE000E018);
    for (word = STACK; word < top && *word == PAINT;) ++word;
    RESULTS[2] = 4 * (uint32_t)(top - word);
    write[0] = host(0x01, open);
    write[1] = (uint32_t)RESULTS;
    write[2] = 16 + count * WRITES * sizeof(REAL);
    host(0x05, write);
    host(0x18, (const void *)0x20026);
}

void _start(void)
{
    REGISTER(0xE000ED88) |= 0xFu << 20; /* Switch on the floating-point unit. */
    __asm__ volatile("dsb\nisb");
    run();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {(void *)0x20040000, (void *)_start};
