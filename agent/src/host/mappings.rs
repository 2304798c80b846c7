//! Finds the GPUs' device files among a process's mappings.

use super::devices::Devices;
use super::folder::Folder;
use janitor_domain::observe::Device;
use parking_lot::RwLock;
use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, BufReader};
use std::{fs::File, os::fd::AsRawFd};

const PROCMAP_QUERY: u32 = 0xC068_6611;
/// PROCMAP_QUERY_COVERING_OR_NEXT_VMA and PROCMAP_QUERY_FILE_BACKED_VMA.
const NEXT_OF_A_FILE: u64 = 0x10 | 0x20;
const PROCMAP_QUERY_VMA_SHARED: u64 = 0x08;

/// Which of a process's mappings to go through.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// CUDA and NVML make only shared ones, and nearly all others are private. A kernel before 6.11
    /// cannot skip those, and then all are read.
    Shared,
}

/// The mapped files that are no device of ours, by device and inode. It lasts for one scan.
#[derive(Default)]
pub struct OtherFiles(RwLock<HashSet<(u64, u64)>>);

/// `struct procmap_query`.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    _flags_page_size_and_offset: [u64; 3],
    inode: u64,
    major: u32,
    minor: u32,
    name_size: u32,
    _build_id_size: u32,
    name_address: u64,
    _build_id_address: u64,
}

pub fn find(
    folder: &Folder,
    devices: &Devices,
    others: &OtherFiles,
    scope: Scope,
) -> io::Result<BTreeSet<Device>> {
    let maps = folder.open("maps")?;
    by_query(folder, &maps, devices, others, scope).or_else(|_| by_text(folder, maps, devices))
}

/// From Linux 6.11 on. It is quicker, since the kernel spells out only the paths that we ask for.
fn by_query(
    folder: &Folder,
    maps: &File,
    devices: &Devices,
    others: &OtherFiles,
    scope: Scope,
) -> io::Result<BTreeSet<Device>> {
    let (mut found, mut address, mut last, mut name) = (BTreeSet::new(), 0, None, [0; 4096]);
    while let Some(mapping) = query(maps, scope, address, &mut [])? {
        let file = (
            rustix::fs::makedev(mapping.major, mapping.minor),
            mapping.inode,
        );
        address = mapping.end;
        if last.replace(file) == Some(file) || others.0.read().contains(&file) {
            continue;
        }
        let named = query(maps, scope, mapping.start, &mut name)?
            .filter(|named| (named.start, named.inode) == (mapping.start, mapping.inode));
        let path = &name[..named
            .ok_or(io::ErrorKind::Interrupted)?
            .name_size
            .saturating_sub(1) as usize];
        if devices.is_candidate(path) || devices.has_file(file) {
            found.extend(identify(
                folder,
                devices,
                &format!("{:x}-{:x}", mapping.start, mapping.end),
                path,
            ));
        } else {
            others.0.write().insert(file);
        }
    }
    Ok(found)
}

/// The first mapping of a file that ends after this address.
#[allow(unsafe_code)]
fn query(maps: &File, scope: Scope, address: u64, name: &mut [u8]) -> io::Result<Option<Query>> {
    let (name_size, name_address) = (
        name.len() as u32,
        if name.is_empty() {
            0
        } else {
            name.as_mut_ptr() as u64
        },
    );
    let mut query = Query {
        size: size_of::<Query>() as u64,
        flags: match scope {
            Scope::All => NEXT_OF_A_FILE,
            Scope::Shared => NEXT_OF_A_FILE | PROCMAP_QUERY_VMA_SHARED,
        },
        address,
        name_size,
        name_address,
        ..Query::default()
    };
    // SAFETY: the struct is the kernel's, and `name` has the room that it states.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } == 0 {
        return Ok(Some(query));
    }
    Some(io::Error::last_os_error())
        .filter(|error| error.kind() != io::ErrorKind::NotFound)
        .map_or(Ok(None), Err)
}

fn by_text(folder: &Folder, maps: File, devices: &Devices) -> io::Result<BTreeSet<Device>> {
    let mut maps = BufReader::with_capacity(64 * 1024, maps);
    let (mut found, mut line, mut tried) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    while maps.read_until(b'\n', &mut line)? > 0 {
        let path = line
            .iter()
            .position(|byte| *byte == b'/')
            .map_or(&[][..], |start| line[start..].trim_ascii_end());
        if devices.is_candidate(path) && tried.insert(path.to_vec()) {
            let range = String::from_utf8_lossy(
                line.split(|byte| *byte == b' ').next().unwrap_or_default(),
            );
            // `maps` pads addresses with zeros, and `map_files` does not.
            let ends: Vec<_> = range
                .split('-')
                .map(|end| end.trim_start_matches('0'))
                .collect();
            found.extend(identify(folder, devices, &ends.join("-"), path));
        }
        line.clear();
    }
    Ok(found)
}

fn identify(folder: &Folder, devices: &Devices, range: &str, path: &[u8]) -> Option<Device> {
    devices
        .behind(&folder.0, format!("map_files/{range}").as_str())
        .unwrap_or_else(|_| devices.at_path(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::sys::mman::{MapFlags, ProtFlags, mmap};

    #[test]
    #[allow(unsafe_code)]
    fn shared_and_private_mappings_are_found_on_old_kernels_and_new() {
        let root = tempfile::tempdir().unwrap();
        for (name, flags) in [
            ("nvidia3", MapFlags::MAP_SHARED),
            ("other", MapFlags::MAP_SHARED),
            ("nvidiactl", MapFlags::MAP_PRIVATE),
        ] {
            std::fs::write(root.path().join(name), [0]).unwrap();
            let file = File::open(root.path().join(name)).unwrap();
            // SAFETY: a new mapping at an address of the kernel's choosing, which nothing reads.
            unsafe {
                mmap(
                    None,
                    4096.try_into().unwrap(),
                    ProtFlags::PROT_READ,
                    flags,
                    file,
                    0,
                )
            }
            .unwrap();
        }
        std::fs::write(root.path().join("nvidia-uvm"), [0]).unwrap();
        let (folder, devices, others) = (
            Folder::of(std::process::id()).unwrap(),
            Devices::under(root.path()),
            OtherFiles::default(),
        );
        let mapped = BTreeSet::from([Device::Gpu(3), Device::Control]);
        assert_eq!(
            by_text(&folder, folder.open("maps").unwrap(), &devices).unwrap(),
            mapped
        );
        assert_eq!(
            [(); 2].map(|()| find(&folder, &devices, &others, Scope::All).unwrap()),
            [mapped.clone(), mapped]
        );
        let shared = find(&folder, &devices, &others, Scope::Shared).unwrap();
        assert!(shared.contains(&Device::Gpu(3)));
    }
}
