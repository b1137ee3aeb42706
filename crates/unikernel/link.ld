/* The kernel runs where it is loaded. Each segment has pages of its own, for its permissions. */
ENTRY(pvh_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
}

SECTIONS {
    . = 1M;
    text_start = .;
    .text : { *(.text .text.*) } :text

    . = ALIGN(4K);
    rodata_start = .;
    .note : { KEEP(*(.note.Xen)) } :rodata :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) } :rodata

    . = ALIGN(4K);
    data_start = .;
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data

    . = ALIGN(4K);
    kernel_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
