mod access;
mod bad_input;
mod connections;
mod mounted;
mod parity;
mod polling;
mod publishing;
mod rig;
