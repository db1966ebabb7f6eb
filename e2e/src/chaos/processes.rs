//! The lab's pods and processes, found with no help from the API server, which may be frozen.

use std::fs;

use anyhow::Result;

use crate::lab::lab_dir;

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    /// From 1.
    pub node: u8,
    uid: String,
}

pub const NODES: [u8; 3] = [1, 2, 3];

/// By the kubelets' log folders, so a pod that has just gone may be among them.
pub fn pods(namespace: &str) -> Result<Vec<Pod>> {
    let mut pods = Vec::new();
    for node in NODES {
        for entry in fs::read_dir(lab_dir()?.join(format!("node{node}/root/var/log/pods")))? {
            let folder = entry?.file_name().to_string_lossy().into_owned();
            if let [home, name, uid] = folder.split('_').collect::<Vec<_>>()[..]
                && home == namespace
            {
                pods.push(Pod { name: name.into(), node, uid: uid.into() });
            }
        }
    }
    pods.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(pods)
}

/// The processes of these pods whose command line, joined by spaces, passes `is_wanted`.
pub fn within(pods: &[Pod], is_wanted: impl Fn(&str) -> bool) -> Vec<i32> {
    let is_theirs = |pid: &i32| {
        let groups = read(*pid, "cgroup");
        pods.iter().any(|pod| groups.contains(&pod.uid))
    };
    all(is_wanted).filter(is_theirs).collect()
}

pub fn api_server() -> Result<Vec<i32>> {
    let lab = format!("{}/", lab_dir()?.display());
    Ok(all(|line| line.starts_with("kube-apiserver ") && line.contains(&lab)).collect())
}

fn all(is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(move |pid| is_wanted(&read(*pid, "cmdline").replace('\0', " ")))
}

/// Empty if the process has gone.
fn read(pid: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}
