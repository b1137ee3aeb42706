//! pandoc, a large Haskell program. Its Lua raises errors with the legacy exception instructions.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::running::{Finished, run_long};
use super::{Report, Thinwall, existing};

const MARKDOWN: &str = "# Thin walls

Some *emphasis*, `code` and a [link](other.html).

1.  One
2.  Zwölf
";
const HTML: &str = r#"<h1 id="thin-walls">Thin walls</h1>
<p>Some <em>emphasis</em>, <code>code</code> and a <a href="other.html">link</a>.</p>
<ol type="1">
<li>One</li>
<li>Zwölf</li>
</ol>
"#;

/// Raises an error for each word, catches it, and raises another.
const FILTER: &str = "function Str(word)
  local _, outer = pcall(function()
    local _, inner = pcall(error, word.text, 0)
    error(inner:upper(), 0)
  end)
  return pandoc.Str(outer)
end
";

pub(super) struct Suite {
    module: PathBuf,
}

impl Suite {
    pub(super) fn open(package: &Path) -> Result<Self> {
        let module = existing(&package.join("src/pandoc.wasm"))
            .context("--pandoc needs the unpacked npm package pandoc-wasm 1.1.0")?;
        Ok(Self { module })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, report: &mut Report) {
        let pandoc = |dir: &Path, args: &[&str], input: &str| -> Result<Finished> {
            let mut command = thinwall.run(dir, &["--dir", ".::/"], &self.module);
            run_long(command.arg("--wrap=none").args(args), input)
        };
        report.case("pandoc converts Markdown to HTML", |dir| {
            pandoc(dir, &["--to=html"], MARKDOWN)?.exits(0)?.prints(HTML)
        });
        report.case("pandoc writes a Word file and reads it back", |dir| {
            pandoc(dir, &["--output=/text.docx"], MARKDOWN)?.exits(0)?;
            pandoc(dir, &["/text.docx", "--to=markdown"], "")?.exits(0)?.prints(MARKDOWN)
        });
        report.case("a Lua filter of pandoc catches errors", |dir| {
            fs::write(dir.join("filter.lua"), FILTER)?;
            let finished = pandoc(dir, &["--lua-filter=/filter.lua", "--to=plain"], "thin walls")?;
            finished.exits(0)?.prints("THIN WALLS\n")
        });
    }
}
