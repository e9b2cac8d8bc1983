//! What the operating system says this process is using. Zero where it says nothing.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Since the start, divided by the number of cores that the process may use.
    pub cpu_time_per_core: Duration,
    pub memory_bytes: u64,
    pub memory_limit: Option<u64>,
}

#[derive(Clone)]
pub struct Meter(Arc<dyn Fn() -> Usage + Send + Sync>);

impl Meter {
    pub fn new(read: impl Fn() -> Usage + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    pub fn system() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        let memory_limit = memory_limit(Path::new("/"));
        let resident = resident_bytes();
        Self::new(move || Usage {
            cpu_time_per_core: cpu_time() / cores,
            memory_bytes: resident().unwrap_or(0),
            memory_limit,
        })
    }

    pub fn read(&self) -> Usage {
        (self.0)()
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.try_into().unwrap_or_default()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn cpu_time() -> Duration {
    Duration::ZERO
}

/// The file stays open, so that it can be read when descriptors have run out.
#[cfg(unix)]
fn resident_bytes() -> impl Fn() -> Option<u64> {
    use std::os::unix::fs::FileExt;

    let file = fs::File::open("/proc/self/statm").ok();
    move || {
        let mut text = [0; 128];
        let length = file.as_ref()?.read_at(&mut text, 0).ok()?;
        let pages: u64 = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size() as u64)
    }
}

#[cfg(not(unix))]
fn resident_bytes() -> impl Fn() -> Option<u64> {
    || None
}

/// The least of the machine's memory and the limits of the control groups above this process.
fn memory_limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?;
        Some(kib.parse::<u64>().ok()? * 1024)
    });
    let groups = read(Path::new("proc/self/cgroup"));
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(move |group| Path::new(mount).join(group).join(file)))
    });
    files.flatten().filter_map(|file| read(&file).trim().parse().ok()).chain(machine).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_memory_limit_is_the_tightest_that_applies() {
        let machine = ("proc/meminfo", "MemTotal:       8 kB\nMemFree: 1 kB\n");
        assert_eq!(limit_with(&[]), None);
        assert_eq!(limit_with(&[machine]), Some(8192));
        let nested = [
            machine,
            ("proc/self/cgroup", "0::/pod/gateway\n"),
            ("sys/fs/cgroup/pod/gateway/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
        ];
        assert_eq!(limit_with(&nested), Some(5000));
        let version_1 = [
            machine,
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/unmounted\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
        ];
        assert_eq!(limit_with(&version_1), Some(4000));
    }

    #[test]
    fn this_process_uses_something() {
        let usage = Meter::system().read();
        assert!(!usage.cpu_time_per_core.is_zero());
        assert!((1 << 20..usage.memory_limit.unwrap()).contains(&usage.memory_bytes), "{usage:?}");
    }
}
