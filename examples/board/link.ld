/* Arm's MPS2 board with a Cortex-M7. QEMU's loader fills in .data, and clears .bss. */

MEMORY {
    CODE : ORIGIN = 0x00000000, LENGTH = 4M
    RAM : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS {
    /* The stack's top, and the handlers of reset, NMI and HardFault. */
    .vectors : { LONG(ORIGIN(RAM) + LENGTH(RAM)) LONG(reset | 1) LONG(fault | 1) LONG(fault | 1) } > CODE
    .text : { *(.text*) *(.rodata*) } > CODE
    .data : { *(.data*) *(.bss*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}

EXTERN(fault)
