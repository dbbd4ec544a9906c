// Disks that are ext4 on loop devices.

package main

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The images are sparse, and in memory.
const diskSize = "1G"

// A disk is named by its mount point.
type disk string

func createDisk(path string) disk {
	d := disk(path)
	check(os.Mkdir(path, 0o700))
	check(execute("mkfs.ext4", "-q", "-m", "0", "-J", "size=4", "-E", "lazy_itable_init", d.image(), diskSize))
	d.mount()
	return d
}

func (d disk) image() string  { return string(d) + ".image" }
func (d disk) logDir() string { return filepath.Join(string(d), "data") }
func (d disk) filler() string { return filepath.Join(string(d), "filler") }

func (d disk) mount() {
	await("a mount", func() error { return execute("mount", "-o", "loop,noinit_itable,discard", d.image(), string(d)) })
}

// fill takes all the room that is left, as another program might.
func (d disk) fill() {
	file := must(os.Create(d.filler()))
	defer file.Close()
	for size, step := int64(0), int64(64<<20); step >= 4096; {
		if err := unix.Fallocate(int(file.Fd()), 0, size, step); errors.Is(err, unix.ENOSPC) {
			step /= 4
		} else if !errors.Is(err, unix.EINTR) {
			check(err)
			size += step
		}
	}
}

func (d disk) makeRoom() { check(os.Remove(d.filler())) }

// shutDown fails all I/O from now on, and loses what has not been synced.
func (d disk) shutDown() {
	const ext4Shutdown, withoutFlushing = 0x8004587d, 2
	root := must(os.Open(string(d)))
	defer root.Close()
	check(unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, withoutFlushing))
}

func (d disk) mountAgain() {
	// The ring of a dead process holds its files for a moment longer.
	await("an unmount", func() error { return unix.Unmount(string(d), 0) })
	d.mount()
}
