//! Docker's ignore rules, judged by what is in the archive.

use preflight_image::Error;

use super::rig::{DOCKERFILE, Folder, SHIM};

#[test]
fn ignored_files_stay_out_of_the_archive_and_the_rest_go_in() {
    let cases = [
        // The rules, then files that they ignore, then files that they keep.
        ("#a\n  b  \n #c", "b #c", "#a"),
        ("\u{feff}secret\r\nother\r\n", "secret other", "kept"),
        ("foo/../secret.env\n./a//b/.", "secret.env a/b", "foo/secret.env"),
        ("/a\nb/\n/../c\n../d", "a b/x c", "sub/a d"),
        ("*.pem", "a.pem .pem", "sub/a.pem apem"),
        ("a?c", "abc aéc", "a/c ac"),
        ("**/*.pem", "a.pem x/y/a.pem", "a.pem.txt"),
        ("a/**/z", "a/z a/b/c/z", "a/bz z"),
        ("a/**\n**.log\n**/id", "a/b/c x/y.log id x/id", "ab valid"),
        ("secret[0-9].pem\nsecret[.]env", "secret1.pem secret.env", "secretx.pem secret_env"),
        ("[^a]x", "bx", "ax"),
        ("[!a]x", "ax !x", "bx"),
        ("[a&&b]", "a & b", "c"),
        ("\\!secret.env\n\\*", "!secret.env *", "secret.env"),
        ("a+(b)|{c}$*", "a+(b)|{c}$", "aab"),
        ("*.md\n! README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md"),
        ("!a\na", "a", "b"),
        ("dir\n!dir/sub/keep", "dir/a dir/sub/a", "dir/sub/keep"),
        ("*\n!keep.txt", "a sub/keep.txt", "keep.txt"),
        ("*\n!**/*.py", "a x/b", "a.py x/y/b.py"),
        ("*\n!src", "a", "src/deep/a"),
    ];
    for (rules, ignored, kept) in cases {
        let folder = Folder::new();
        for (paths, text) in [(ignored, "canary"), (kept, "control")] {
            for path in paths.split(' ') {
                folder.write(path, text);
            }
        }
        let archive = folder.write(".dockerignore", rules).archive();
        assert!(archive.values().all(|(_, text)| text != "canary"), "{rules:?}: {:?}", archive.keys());
        for path in kept.split(' ').chain([DOCKERFILE, SHIM]) {
            assert!(archive.contains_key(path), "{rules:?} lost {path}");
        }
    }
}

#[test]
fn an_ignored_directory_stays_only_as_the_way_to_a_kept_file() {
    let folder = Folder::new();
    folder.write("a/b/keep", "").write("a/c/other", "").write(".dockerignore", "*\n!**/keep");
    assert_eq!(folder.archive().keys().collect::<Vec<_>>(), [SHIM, DOCKERFILE, "a/", "a/b/", "a/b/keep"]);
}

#[test]
fn a_malformed_pattern_is_refused_with_its_line() {
    for pattern in ["!", "!/", "[a", "[]", "[]a]", "[a-]", "[-a]", "[z-a]", "[*]", "/!a", "a\\", "keys\\dev"] {
        let refused = Folder::new().write(".dockerignore", &format!("# note\n\n{pattern}")).plan();
        std::assert_matches!(refused, Err(Error::Pattern { line: 3, .. }), "{pattern}: {refused:?}");
    }
}

#[test]
fn an_ignore_file_that_cannot_be_read_as_text_stops_the_build() {
    let folder = Folder::new();
    std::fs::write(folder.root.join(".dockerignore"), b"\xff\xfea\0").unwrap();
    assert!(folder.plan().unwrap_err().to_string().contains(".dockerignore"));
}

#[test]
fn a_dockerfiles_own_ignore_file_replaces_the_general_one_and_none_is_sent() {
    let folder = Folder::new();
    folder.write("0", "").write("1", "").write("2", "");
    for (index, name) in
        [".dockerignore", "Dockerfile.dockerignore", "Dockerfile.preflight.dockerignore"].iter().enumerate()
    {
        std::assert_matches!(folder.link(name, "0").plan(), Err(Error::NotRegular(_)));
        std::fs::remove_file(folder.root.join(name)).unwrap();
        let mut expected = vec![SHIM, "0", "1", "2", "Dockerfile", DOCKERFILE];
        let archive = folder.write(name, expected.remove(1 + index)).archive();
        assert_eq!(archive.keys().collect::<Vec<_>>(), expected);
    }
}
