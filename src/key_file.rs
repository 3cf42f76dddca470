//! Secret keys on disk: a private JWK that only its owner can read, never half written and never replaced.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use crate::crypto::SecretKey;

pub fn load(path: &Path) -> io::Result<SecretKey> {
    let key = fs::read(path).and_then(|json| SecretKey::from_jwk(&json).map_err(io::Error::other));
    key.map_err(|error| io::Error::new(error.kind(), format!("cannot read the key {}: {error}", path.display())))
}

pub fn load_or_create(path: &Path) -> io::Result<SecretKey> {
    // Of two processes that start together, the loser reads the winner's key.
    if !path.exists()
        && let Err(error) = save(path, &SecretKey::generate())
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(io::Error::new(error.kind(), format!("cannot write the key {}: {error}", path.display())));
    }
    load(path)
}

pub fn save(path: &Path, key: &SecretKey) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    // A temporary file is made with mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&key.to_jwk())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    #[cfg(unix)]
    fs::File::open(directory)?.sync_all()?;
    Ok(())
}
