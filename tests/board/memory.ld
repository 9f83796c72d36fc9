SECTIONS
{
    /DISCARD/ : { *(.ARM.ex*) }
    . = 0;
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    . = 0x20000000;
    .data : { *(.data*) *(.bss*) }
}
