//! Archives, policies, profiles, and the values of options.

use arbitrary::{Result, Unstructured};
use thinwall::layers::{Calls, Endpoints, Fault, Policy, Profile};
use thinwall::{Mount, Tar};

use crate::{USELESS, wasi};

/// If the archive loads, a guest then uses it.
pub(crate) fn tar(input: &mut Unstructured<'_>) -> Result<()> {
    let mut archive = input.bytes(input.len() / 512 * 512)?.to_vec();
    // Chance would never get a header's checksum right.
    for header in
        archive.as_chunks_mut::<512>().0.iter_mut().filter(|it| it[257..].starts_with(b"ustar"))
    {
        header[148..156].fill(b' ');
        let sum = format!("{:06o}\0", header.iter().map(|byte| u32::from(*byte)).sum::<u32>());
        header[148..155].copy_from_slice(sum.as_bytes());
    }
    match Tar::builder().max_size(1 << 20).archive(&archive[..]).build() {
        Ok(tar) => wasi::play(wasi::GUEST.clone().mount(Mount::tar(&tar, "/")), input),
        Err(error) => {
            assert!(
                !error.to_string().contains(|c: char| c.is_control()),
                "{:?}",
                error.to_string()
            );
            USELESS
        }
    }
}

pub(crate) fn text(input: &mut Unstructured<'_>) -> Result<()> {
    let text = String::from_utf8_lossy(input.bytes(input.len())?);
    let _ = (text.parse::<Calls>(), text.parse::<Endpoints>(), text.parse::<Fault>());
    if let Ok(profile) = Profile::from_json(&text) {
        assert!(!profile.to_html().contains("<script"));
        Profile::from_json(&profile.to_json()).unwrap();
    }
    match Policy::from_toml(&text) {
        Ok(policy) => {
            assert_eq!(Policy::from_toml(&policy.to_toml()).unwrap().to_toml(), policy.to_toml())
        }
        Err(error) => {
            assert!(error.line().is_none_or(|line| (1..=text.len() + 1).contains(&line)));
            assert!(
                !error.to_string().contains(|c: char| c.is_control() && c != '\n'),
                "{:?}",
                error.to_string()
            );
            return USELESS;
        }
    }
    Ok(())
}
