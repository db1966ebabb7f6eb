//! Every relative link in the Markdown leads somewhere, and every page can be found from the README.
#![cfg(test)]

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::markdown::Page;
use super::{files, root};

fn relative_links(file: &Path) -> Result<Vec<String>> {
    let mut links = Page::parse(&read_to_string(file)?).links;
    links.retain(|it| !it.contains("://"));
    Ok(links)
}

fn follow(from: &Path, link: &str) -> Result<PathBuf> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let to =
        if path.is_empty() { from.into() } else { from.with_file_name(path).canonicalize()? };
    if !anchor.is_empty() {
        ensure!(Page::parse(&read_to_string(&to)?).has_anchor(anchor), "there is no such heading");
    }
    Ok(to)
}

#[test]
fn every_link_and_anchor_resolves() -> Result<()> {
    let mut broken = Vec::new();
    for file in files("", "md")? {
        for link in relative_links(&file)? {
            if let Err(why) = follow(&file, &link) {
                broken.push(format!("{}: {link}: {why}", file.display()));
            }
        }
    }
    ensure!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(())
}

#[test]
fn the_readme_leads_to_every_page() -> Result<()> {
    let readme = root().join("README.md");
    let linked: Vec<_> =
        relative_links(&readme)?.iter().filter_map(|it| follow(&readme, it).ok()).collect();
    for page in files("docs", "md")? {
        ensure!(linked.contains(&page.canonicalize()?), "add {} to README.md", page.display());
    }
    Ok(())
}
