//! What a source or sink is called in lineage. Each connector names its own datasets.

pub use weir_connectors::Dataset;
