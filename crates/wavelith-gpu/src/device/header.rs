//! Declares constants and structs for Rust and for CUDA C++ at once.

/// A type that has a twin in CUDA C++.
pub trait Field {
    /// The declaration of a variable of this type.
    fn declare(name: &str) -> String;
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }
}

macro_rules! fields {
    ($($rust:ty => $cuda:expr),*) => {$(
        impl $crate::device::header::Field for $rust {
            fn declare(name: &str) -> String {
                format!("{} {name}", $cuda)
            }
        }
    )*};
}
fields!(u8 => "u8", u16 => "u16", u32 => "u32", u64 => "u64", i32 => "int", i64 => "i64", f32 => "float");

/// `someName` from `some_name` or `SOME_NAME`.
pub fn camel_case(name: &str) -> String {
    let name = name.to_lowercase();
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |text, word| text + &word[..1].to_uppercase() + &word[1..])
}

/// Defines the items, and `declare`, which appends their CUDA C++ to a string. A field written as
/// `name: u64 as "T*"` is an address that kernels see as that pointer.
macro_rules! shared {
    (
        constants { $($(#[$constant_doc:meta])* const $constant:ident: $constant_type:ty = $value:expr;)* }
        $($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty $(as $pointer:literal)?,)* })*
    ) => {
        $($(#[$constant_doc])* pub const $constant: $constant_type = $value;)*
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
            fields!($name => stringify!($name));
        )*

        pub fn declare(text: &mut String) {
            use $crate::device::header::{Field, camel_case};
            *text += "\n";
            $(
                let suffix = if stringify!($constant_type) == "f32" { "f" } else { "" };
                let name = camel_case(concat!("k_", stringify!($constant)));
                *text += &format!("constexpr {} = {:?}{suffix};\n", <$constant_type>::declare(&name), $constant);
            )*
            $(
                *text += &format!("\nstruct {} {{\n", stringify!($name));
                $(
                    let name = camel_case(stringify!($field));
                    let declarations = [$(format!("{} {name}", $pointer),)? <$type>::declare(&name)];
                    *text += &format!("  {};\n", declarations[0]);
                )*
                *text += &format!("}};\nstatic_assert(sizeof({}) == {}, \"\");\n", stringify!($name), size_of::<$name>());
            )*
        }
    };
}
