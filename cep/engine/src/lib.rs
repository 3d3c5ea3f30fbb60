//! An embeddable engine that runs standard SQL over streams, in event time.
