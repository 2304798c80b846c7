//! Cgroups that a test makes, and empties when it is done.

use crate::until;

/// A cgroup of version 2, below the test's own.
pub struct Cgroup(pub std::path::PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts
            .lines()
            .find(|line| line.contains(" cgroup2 "))
            .expect("cgroup v2 is mounted");
        let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap();
        let root = mount.split(' ').nth(1).unwrap();
        let folder = format!("{root}{own}/janitor-{name}-{}", std::process::id());
        std::fs::create_dir(&folder).unwrap();
        Self(folder.into())
    }

    /// It must be dropped before this one.
    pub fn child(&self, name: &str) -> Self {
        std::fs::create_dir(self.0.join(name)).unwrap();
        Self(self.0.join(name))
    }

    pub fn set(&self, file: &str, value: impl ToString) {
        std::fs::write(self.0.join(file), value.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.set("cgroup.kill", 1);
        until("the cgroup is empty", || std::fs::remove_dir(&self.0).ok());
    }
}
