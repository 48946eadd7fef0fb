//! Paths through which a process in WSL 2 reaches Windows. Unverified on WSL itself.

use std::fs;
use std::path::{Path, PathBuf};

/// Contains the sockets through which Windows executables are started, outside every Linux sandbox.
const INTEROP_DIRECTORY: &str = "/run/WSL";
/// WSLg's second mount of the root file system, in which hidden directories would be readable.
const ROOT_MIRROR_DIRECTORY: &str = "/mnt/wslg/distro";
const DRIVE_FILE_SYSTEM_TYPES: [&str; 3] = ["9p", "drvfs", "virtiofs"];

pub(super) fn is_wsl() -> bool {
    Path::new(INTEROP_DIRECTORY).is_dir()
}

/// Lists the resolved directories that a sandbox must hide in WSL. The list is empty on other systems.
pub(crate) fn list_hidden_directories() -> Vec<PathBuf> {
    if !is_wsl() {
        return Vec::new();
    }
    let mut drives: Vec<PathBuf> =
        ('a'..='z').map(|drive_letter| format!("/mnt/{drive_letter}").into()).collect();
    // `automount.root` in wsl.conf moves the drives out of /mnt.
    drives.extend(parse_drive_mount_points(&fs::read_to_string("/proc/self/mounts").unwrap_or_default()));
    let mut directories = vec![INTEROP_DIRECTORY.into(), ROOT_MIRROR_DIRECTORY.into()];
    directories.extend(drives.iter().map(|drive| drive.join("Users")));
    directories.iter().filter_map(|directory: &PathBuf| directory.canonicalize().ok()).collect()
}

fn parse_drive_mount_points(mount_table: &str) -> Vec<PathBuf> {
    let mut mount_points = Vec::new();
    for line in mount_table.lines() {
        let mut fields = line.split(' ').skip(1);
        if let (Some(mount_point), Some(file_system_type)) = (fields.next(), fields.next())
            && DRIVE_FILE_SYSTEM_TYPES.contains(&file_system_type)
        {
            mount_points.push(mount_point.replace(r"\040", " ").into());
        }
    }
    mount_points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_table_parser_finds_drives_under_custom_root() {
        let mount_table = "/dev/sdc / ext4 rw,relatime 0 0\n\
            C:\\134 /c 9p rw,noatime,aname=drvfs;path=C:\\;uid=1000 0 0\n\
            D: /windows\\040drives/d drvfs rw 0 0\n\
            none /mnt/wsl tmpfs rw 0 0\n";
        assert_eq!(parse_drive_mount_points(mount_table), ["/c", "/windows drives/d"].map(PathBuf::from));
    }
}
