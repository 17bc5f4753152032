//! Declares kernels; and constants and structs for Rust and for CUDA C++ at once.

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
        impl $crate::declare::Field for $rust {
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
            use $crate::declare::{Field, camel_case};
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

/// Declares a type for each kernel of some `.cu` files, and `Programs`, which holds them all.
macro_rules! kernels {
    ($($module:ident = $file:literal { $($field:ident: $type:ident = $name:literal($args:ty),)* })*) => {
        $(
            static $module: wavelith_cuda::Source = wavelith_cuda::Source::Precompiled {
                ptx: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/generated/", $file, ".ptx")),
                cubins: &[
                    (80, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/generated/", $file, ".sm_80.cubin"))),
                    (90, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/generated/", $file, ".sm_90.cubin"))),
                ],
            };
            $(
                #[derive(Debug)]
                pub struct $type;

                #[allow(unsafe_code, reason = "a kernel's declaration is where its safety is promised")]
                // SAFETY: the type is private to this crate, which writes every table from validated plans
                // and orders every buffer that they name. Kernels bound their reads of coded bytes.
                unsafe impl wavelith_cuda::Kernel for $type {
                    const NAME: &str = $name;
                    const SOURCE: wavelith_cuda::Source<'_> = $module;
                    type Args = ($args, wavelith_cuda::Indirect);
                }
            )*
        )*

        /// The kernels, loaded.
        #[derive(Debug)]
        pub struct Programs {
            $($(pub $field: wavelith_cuda::CudaProgram<$type>,)*)*
        }

        impl Programs {
            pub fn load(context: &wavelith_cuda::CudaContext) -> wavelith_cuda::Result<Self> {
                Ok(Self { $($($field: wavelith_cuda::CudaProgram::load(context)?,)*)* })
            }
        }
    };
}
