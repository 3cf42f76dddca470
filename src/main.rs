#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    turn_off_sqlite_memory_statistics();
    observer_hub::cli::main()
}

/// Keeping them takes a global lock around each allocation, which the threads that pass rows to each other wait for.
fn turn_off_sqlite_memory_statistics() {
    // SAFETY: The option takes one int, and there is no other thread yet that could be using SQLite.
    unsafe { libsqlite3_sys::sqlite3_config(libsqlite3_sys::SQLITE_CONFIG_MEMSTATUS, 0) };
}
