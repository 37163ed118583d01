//! Prints C source that compiles only if rdma-core's headers agree with Tagwire's layouts.

#[allow(dead_code)]
#[path = "../src/abi/mod.rs"]
mod abi;

fn main() {
    let mut layouts = tagwire_compat::layout::Layouts::of(&["rdma/rdma_cma.h"]);
    abi::verbs::check(&mut layouts);
    abi::verbs::check_extended(&mut layouts);
    abi::cm::check(&mut layouts);
    print!("{layouts}");
}
