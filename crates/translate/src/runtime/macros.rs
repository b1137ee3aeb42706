/// Makes functions public, and has them inlined. In a debug build that would make frames huge.
macro_rules! inline {
    ($($(#[$attribute:meta])* fn $name:ident($($params:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])* #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn $name($($params)*) $(-> $result)? $body
    )*};
}

/// Calls a macro with the lanes of each shape of a vector.
macro_rules! for_each_shape {
    ($each:ident) => {
        $each!(u8 16, i8 16, u16 8, i16 8, u32 4, i32 4, u64 2, i64 2, f32 4, f64 2);
    };
}
