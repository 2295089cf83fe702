package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"path"
	"time"
)

// modTime is the modification time of every file in an archive. It is not zero, because tar warns about that.
var modTime = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

type entry struct {
	name    string
	mode    int64
	content []byte
}

// pack returns a .tar.gz archive of one directory. Its bytes depend only on the arguments.
func pack(dir string, entries []entry) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, e := range entries {
		header := &tar.Header{Name: path.Join(dir, e.name), Mode: e.mode, Size: int64(len(e.content)), ModTime: modTime}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
