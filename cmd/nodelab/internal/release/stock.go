package release

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Stock lists the files the lab put in a release directory, by relative path
// with their SHA-256, so as to tell them from the user's.
type Stock map[string]string

// Plan lists the files of staged that dir lacks.
func Plan(staged, dir string) (Stock, error) {
	stock := Stock{}
	err := fs.WalkDir(os.DirFS(staged), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		stock[name], err = Digest(filepath.Join(staged, name))
		return err
	})
	return stock, err
}

// Move moves the listed files from staged to dir.
func (s Stock) Move(staged, dir string) error {
	for name := range s {
		target := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(staged, name), target); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the listed files that are unchanged, and the directories
// which that empties, dir included.
func (s Stock) Remove(dir string) error {
	for name, digest := range s {
		if now, _ := Digest(filepath.Join(dir, name)); now != digest {
			continue
		}
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
		for name != "." {
			name = filepath.Dir(name)
			_ = os.Remove(filepath.Join(dir, name)) // fails if it holds anything
		}
	}
	return nil
}

// Digest returns a file's SHA-256 in hexadecimal.
func Digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}
