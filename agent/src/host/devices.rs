//! Recognises the GPUs' device files. A container makes its own with mknod, so a match is by device
//! number, or by being the very same file, and never by path.

use janitor_domain::judge::site::DRIVER_ROOT;
use janitor_domain::observe::Device;
use rustix::fs::{AtFlags, FileType, StatxFlags};
use std::os::fd::AsFd;
use std::os::unix::{ffi::OsStringExt, fs::FileTypeExt, fs::MetadataExt};
use std::path::Path;

const COMMON: [&[u8]; 8] = [
    b"null", b"zero", b"pts/", b"ptmx", b"shm/", b"tty", b"urandom", b"random",
];

#[derive(Default)]
pub struct Devices {
    files: Vec<Known>,
    /// The major numbers that the kernel has given the driver. They find holders even if our own `/dev`
    /// lacks the files, as it does beside a driver that runs in a container.
    driver_major: Option<u32>,
    uvm_major: Option<u32>,
}

struct Known {
    device: Device,
    path: Vec<u8>,
    file: (u64, u64),
    character_number: Option<u64>,
}

impl Devices {
    /// Those in `root`, and those of the GPU Operator's driver container on the same machine.
    pub fn under(root: &Path) -> Self {
        let known = |entry: std::fs::DirEntry| {
            let device = Device::named(entry.file_name().to_str()?)?;
            let path = entry.path().canonicalize().ok()?;
            let meta = path.metadata().ok()?;
            let character_number = meta.file_type().is_char_device().then(|| meta.rdev());
            Some(Known {
                device,
                path: path.into_os_string().into_vec(),
                file: (meta.dev(), meta.ino()),
                character_number,
            })
        };
        let of_operator = root
            .with_file_name(DRIVER_ROOT.trim_start_matches('/'))
            .join("dev");
        let files: Vec<Known> = [root, &of_operator]
            .into_iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten()
            .filter_map(known)
            .collect();
        // Plain files stand in for a simulated driver, whose holders are not the real one's.
        let table = match files.iter().all(|file| file.character_number.is_some()) {
            true => std::fs::read_to_string(super::view::system_file(root, "proc/devices"))
                .unwrap_or_default(),
            false => String::new(),
        };
        Self {
            files,
            driver_major: major(&table, &["nvidia", "nvidia-frontend", "nvidiactl"]),
            uvm_major: major(&table, &["nvidia-uvm"]),
        }
    }

    /// Whether a holder of this device would be recognised.
    pub fn knows(&self, device: Device) -> bool {
        self.driver_major.is_some() || self.files.iter().any(|known| known.device == device)
    }

    fn numbered(&self, number: u64) -> Option<Device> {
        let major = Some(rustix::fs::major(number));
        match rustix::fs::minor(number) {
            255 if major == self.driver_major => Some(Device::Control),
            254 if major == self.driver_major => Some(Device::Modeset),
            minor if major == self.driver_major => Some(Device::Gpu(minor)),
            0 if major == self.uvm_major => Some(Device::Uvm),
            1 if major == self.uvm_major => Some(Device::UvmTools),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.driver_major.is_none()
    }

    /// Whether a link is worth a `stat`, which can hang on a dead file server.
    pub fn is_candidate(&self, link: &[u8]) -> bool {
        if !link.starts_with(b"/") {
            return false;
        }
        let name = link.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        name.starts_with(b"nvidia")
            || link
                .strip_prefix(b"/dev/")
                .is_some_and(|rest| !COMMON.iter().any(|common| rest.starts_with(common)))
            || self.at_path(link).is_some()
    }

    /// Follows a link under `/proc` without opening what it leads to, which would open the GPU.
    pub fn behind(
        &self,
        folder: impl AsFd,
        link: impl rustix::path::Arg + Copy,
    ) -> rustix::io::Result<Option<Device>> {
        let (mode, number, file) = match rustix::fs::statx(
            &folder,
            link,
            AtFlags::STATX_DONT_SYNC,
            StatxFlags::TYPE | StatxFlags::INO,
        ) {
            Ok(it) => {
                let device = rustix::fs::makedev;
                (
                    it.stx_mode.into(),
                    device(it.stx_rdev_major, it.stx_rdev_minor),
                    (device(it.stx_dev_major, it.stx_dev_minor), it.stx_ino),
                )
            }
            Err(rustix::io::Errno::NOSYS) => rustix::fs::statat(&folder, link, AtFlags::empty())
                .map(|it| (it.st_mode, it.st_rdev, (it.st_dev, it.st_ino)))?,
            Err(error) => return Err(error),
        };
        let number = (FileType::from_raw_mode(mode) == FileType::CharacterDevice).then_some(number);
        Ok(self
            .files
            .iter()
            .find(|known| {
                known.file == file || number.is_some() && known.character_number == number
            })
            .map(|known| known.device)
            .or_else(|| self.numbered(number?)))
    }

    pub fn has_file(&self, file: (u64, u64)) -> bool {
        self.files.iter().any(|known| known.file == file)
    }

    /// For a mapping that we may not `stat`, which takes CAP_SYS_ADMIN.
    pub fn at_path(&self, path: &[u8]) -> Option<Device> {
        self.files
            .iter()
            .find(|known| known.path == path)
            .map(|known| known.device)
    }
}

/// The character device with one of these names, in the text of `/proc/devices`.
fn major(table: &str, names: &[&str]) -> Option<u32> {
    let characters = table.lines().take_while(|line| !line.starts_with("Block"));
    let (number, _) = characters
        .filter_map(|line| line.trim().split_once(' '))
        .find(|(_, name)| names.contains(name))?;
    number.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::fs::makedev;

    #[test]
    fn with_no_device_file_the_numbers_come_from_the_kernels_table() {
        let machine = tempfile::tempdir().unwrap();
        std::fs::create_dir(machine.path().join("proc")).unwrap();
        let table = "Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n234 nvidia-nvlink\n511 nvidia-uvm\n\nBlock devices:\n  7 loop\n";
        std::fs::write(machine.path().join("proc/devices"), table).unwrap();

        let devices = Devices::under(&machine.path().join("dev"));
        assert!(!devices.is_empty());
        assert_eq!(devices.numbered(makedev(195, 3)), Some(Device::Gpu(3)));
        assert_eq!(devices.numbered(makedev(195, 255)), Some(Device::Control));
        assert_eq!(devices.numbered(makedev(511, 0)), Some(Device::Uvm));
        assert_eq!(devices.numbered(makedev(234, 0)), None);
        assert_eq!(devices.numbered(makedev(1, 3)), None);
    }
}
