//! As much of Markdown as the manual uses.

/// A fenced block.
#[derive(Debug, Default, PartialEq)]
pub struct Block {
    /// The nearest heading above it.
    pub heading: String,
    pub language: String,
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Page {
    pub headings: Vec<String>,
    pub blocks: Vec<Block>,
    /// Where each link leads.
    pub links: Vec<String>,
}

impl Page {
    pub fn parse(text: &str) -> Self {
        let (mut page, mut lines) = (Self::default(), text.lines());
        while let Some(line) = lines.next() {
            if let Some((indent, language)) =
                line.split_once("```").filter(|(before, _)| before.trim().is_empty())
            {
                let inside = lines.by_ref().take_while(|it| it.trim() != "```");
                let text = inside.flat_map(|it| [it.strip_prefix(indent).unwrap_or(it), "\n"]);
                let heading = page.headings.last().cloned().unwrap_or_default();
                page.blocks.push(Block {
                    heading,
                    language: language.into(),
                    text: text.collect(),
                });
                continue;
            }
            if let Some(heading) = line.strip_prefix('#') {
                page.headings
                    .extend(heading.trim_start_matches('#').strip_prefix(' ').map(Into::into));
            }
            let prose: String = line.split('`').step_by(2).collect();
            let targets = prose.split("](").skip(1).filter_map(|it| it.split_once(')'));
            page.links.extend(targets.map(|(target, _)| target.to_owned()));
        }
        page
    }

    /// Whether `#anchor` leads to a heading, by GitHub's rule.
    pub fn has_anchor(&self, anchor: &str) -> bool {
        let slug = |heading: &String| {
            let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
            kept.collect::<String>().to_lowercase().replace(' ', "-")
        };
        self.headings.iter().any(|it| slug(it) == anchor)
    }
}

impl Block {
    /// A shell block's commands, each with its continuation lines and its here-document.
    pub fn commands(&self) -> Vec<String> {
        let (mut commands, mut command, mut is_in_document) = (Vec::new(), String::new(), false);
        for line in self.text.lines() {
            command.extend([line, "\n"]);
            is_in_document = if is_in_document { line != "EOF" } else { line.ends_with("<<'EOF'") };
            if !is_in_document && !line.ends_with(['\\', '|']) {
                commands.push(std::mem::take(&mut command).trim().to_owned());
            }
        }
        commands.push(command);
        commands.retain(|it| !it.is_empty());
        commands
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "# `pgkeel status`, at 3 a.m.\n\
        [One](a.md#b) and [`two`](c.md), but not `[0](code)`.\n\
        1. A list:\n   ```sh\n   # no heading [or](link)\n   a |\n     b\n\n   c <<'EOF'\n   d\n\n   EOF\n   ```\n";

    #[test]
    fn code_holds_no_link_and_no_heading() {
        let page = Page::parse(PAGE);
        assert_eq!(page.links, ["a.md#b", "c.md"]);
        assert!(page.has_anchor("pgkeel-status-at-3-am") && !page.has_anchor("pgkeel-status"));
        assert_eq!(page.headings, [page.blocks[0].heading.as_str()]);
    }

    #[test]
    fn a_command_keeps_its_continuation_and_its_document() {
        assert_eq!(
            Page::parse(PAGE).blocks[0].commands(),
            ["# no heading [or](link)", "a |\n  b", "c <<'EOF'\nd\n\nEOF"]
        );
    }
}
