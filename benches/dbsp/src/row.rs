//! Declares structs that dbsp can keep.

/// Derives all that `DBData` asks for. Rows sort by their fields in order, so the cheapest to compare should be first.
macro_rules! row {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, size_of::SizeOf)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        #[archive_attr(derive(PartialEq, Eq, PartialOrd, Ord))]
        $visibility struct $name { $($fields)* }

        dbsp::never_none!($name);
        dbsp::never_roaring_filter!($name);
    };
}

pub(crate) use row;
