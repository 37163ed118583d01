//! libfabric's layouts and constants, under its own names.
#![allow(non_camel_case_types)]

mod constants;
mod structs;
mod tables;

pub use constants::*;
pub use structs::*;
pub use tables::*;

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// Defines constants, and `check`, which compares them with the headers'.
macro_rules! c_constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) fn check(layouts: &mut tagwire_compat::layout::Layouts) {
            $(layouts.constant(stringify!($name), $name);)*
        }
    };
}
use c_constants;

/// The same for structures.
macro_rules! c_structs {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[derive(Clone, Copy)] #[repr(C)] pub struct $name { $(pub $field: $type,)* })*

        #[cfg(test)]
        pub(super) fn check(layouts: &mut tagwire_compat::layout::Layouts) {
            $(
                let c_type = concat!("struct ", stringify!($name));
                if !["fi_mr_attr", "fi_triggered_context"].contains(&stringify!($name)) {
                    layouts.size::<$name>(c_type);
                }
                $(
                    let field = match stringify!($field) {
                        "r#type" => "type",
                        "trigger" => "trigger.threshold",
                        field => field,
                    };
                    let offset = std::mem::offset_of!($name, $field);
                    layouts.field(c_type, field, offset, |value: &$name| &value.$field);
                )*
            )*
        }
    };
}
use c_structs;

#[cfg(test)]
mod tests {
    use tagwire_compat::layout::Layouts;

    /// The library is only an archive, so a test leaves the assertions for `scripts/proofs/ofi`.
    #[test]
    fn layouts_are_written_for_the_c_compiler() {
        let mut layouts = Layouts::of(&[
            "rdma/fi_atomic.h",
            "rdma/fi_cm.h",
            "rdma/fi_collective.h",
            "rdma/fi_trigger.h",
            "rdma/providers/fi_log.h",
        ]);
        super::constants::check(&mut layouts);
        super::structs::check(&mut layouts);
        super::tables::check(&mut layouts);
        let source = layouts.to_string();
        assert!(source.contains("offsetof(struct fi_ops_tagged, injectdata)) == 72ULL"));
        if let Some(file) = std::env::var_os("LAYOUTS_FILE") {
            std::fs::write(file, source).unwrap();
        }
    }
}
