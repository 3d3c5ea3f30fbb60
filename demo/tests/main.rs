//! The simulated city, seen as the platform sees it.

mod city_files;
mod providers;
mod simulation;
