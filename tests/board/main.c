/* Runs a controller on the states that QEMU loaded into memory, and writes the results to a file of the host's. */
#include <stdint.h>

#include "controller.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COUNT REGISTER(0x20100000)
#define ARGUMENTS ((const REAL *)0x20100008)
#define RESULTS ((uint32_t *)0x20200000)

static uint32_t host(uint32_t operation, const void *block)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static __attribute__((noinline)) void run(void)
{
    REAL *inputs = (REAL *)(RESULTS + 2);
    uint32_t open[3] = {(uint32_t) "results.bin", 5, 11}, write[3], i;
    const uint32_t count = COUNT;
    controller_state state;
    REGISTER(0xE000E014) = 0xFFFFFF; /* SysTick counts down from here, on the core's clock. */
    REGISTER(0xE000E010) = 5;
    RESULTS[0] = (uint32_t)controller_selftest();
    controller_init(&state);
    RESULTS[1] = REGISTER(0xE000E018);
    for (i = 0; i < count; ++i) {
#ifdef UPDATES /* The rows are one run's readings and parameters. */
        const REAL *row = ARGUMENTS + i * (CONTROLLER_NY + CONTROLLER_NP);
        controller_update(&state, row, row + CONTROLLER_NY, inputs + i * CONTROLLER_NU);
#else
        controller_step(ARGUMENTS + i * CONTROLLER_NX, inputs + i * CONTROLLER_NU);
#endif
    }
    RESULTS[1] -= REGISTER(0xE000E018);
    write[0] = host(0x01, open);
    write[1] = (uint32_t)RESULTS;
    write[2] = 8 + count * CONTROLLER_NU * sizeof(REAL);
    host(0x05, write);
    host(0x18, (const void *)0x20026);
}

void _start(void)
{
    REGISTER(0xE000ED88) |= 0xFu << 20; /* Switch on the floating-point unit. */
    __asm__ volatile("dsb\nisb");
    run();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {(void *)0x20010000, (void *)_start};
