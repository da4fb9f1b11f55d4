//! What the crates of release 0.1.0 exported from their roots must still compile for a caller.
//!
//! NEVER EDIT THESE FILES TO MAKE A CHANGE PASS. They were written against the source of that release, and stand for
//! programs that others have written against it and that we cannot edit. If they stop compiling, so do those programs.
//! Mend the crate instead: keep the old name as a re-export, give a new trait method a default, or add a new type.
//!
//! There is a module for each released crate. Almost all of the checking is done by the compiler. A function is pinned
//! by coercing it to a function pointer, and a type by one of the macros below.

// The items here exist only to be type-checked, and they spell out signatures that are not theirs to simplify.
#![allow(dead_code, clippy::too_many_arguments, clippy::type_complexity)]

/// Builds a struct from exactly these fields, so that none can be added, removed, hidden or given another type.
macro_rules! all_fields {
    ($name:ident $(<$lifetime:lifetime>)? { $($field:ident: $type:ty),* $(,)? }) => {
        const _: () = {
            fn build<$($lifetime)?>($($field: $type),*) -> $name<$($lifetime)?> {
                $name { $($field),* }
            }
        };
    };
}

/// Reads the public fields of a struct that a caller could not build: it had private fields or was non-exhaustive.
macro_rules! public_fields {
    ($name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        const _: () = {
            fn read(value: $name) {
                $(let _: $type = value.$field;)*
            }
        };
    };
}

/// Matches an enum with no wildcard, and builds each of its variants from exactly these fields.
macro_rules! all_variants {
    ($name:ident {
        $($variant:ident $(($($item:ty),*))? $({ $($field:ident: $type:ty),* })?),* $(,)?
    }) => {
        const _: fn($name) = |value| match value {
            $($name::$variant { .. } => {})*
        };
        $(all_variants!(@build $name $variant $(($($item),*))? $({ $($field: $type),* })?);)*
    };
    (@build $name:ident $variant:ident) => {
        const _: fn() -> $name = || $name::$variant;
    };
    (@build $name:ident $variant:ident ($($item:ty),*)) => {
        const _: fn($($item),*) -> $name = $name::$variant;
    };
    (@build $name:ident $variant:ident { $($field:ident: $type:ty),* }) => {
        const _: fn($($type),*) -> $name = |$($field),*| $name::$variant { $($field),* };
    };
}

/// Requires each of the types to implement the trait.
macro_rules! implemented {
    ($trait:path: $($type:ty),+ $(,)?) => {
        const _: () = {
            fn check<T: $trait>() {}
            fn check_all() {
                $(check::<$type>();)+
            }
        };
    };
}

/// A caller could share a type between threads if it implements this.
trait SendAndSync: Send + Sync {}

impl<T: Send + Sync> SendAndSync for T {}

/// Most of the released data types derived both of these.
trait CloneAndDebug: Clone + std::fmt::Debug {}

impl<T: Clone + std::fmt::Debug> CloneAndDebug for T {}

mod connectors;
mod dsl;
mod exec;
mod flink;
mod planner;
