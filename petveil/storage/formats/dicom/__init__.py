"""Read DICOM exports, and write de-identified DICOM. Import each name from its module.

    index    index_files(root, stale(entries, known)), save_index, load_index    files -> records
    series   group(records), drawn_on(mask, candidates)                          records -> Series
    scan     Scan(root, series): lattice, frames, values(), slabs(), header()    a volume or a dose grid
    suv      suv_factors(scan)
    masks    Mask(root, series): labels, on(scan)                                an RTSTRUCT or a SEG
    image    open_series(root, series)                                           any of them, as other formats open

    release.identity      Identity(key, pseudonym)
    release.scans         write_scan(scan, identity, slabs)
    release.masks         write_mask(mask, identity, cut), is_cut(written, source, cut)
    release.identifiers   identifying_tags(header)
    release.sidecar       sidecar(scan, identity)
    release.nifti         write_as_nifti(folder, series, stem, fields)

    synthetic          Study(patient_id).write(folder, ct, suv, structures)

Bad input raises ScanError, which names the file and quotes no text from it. The writers of DICOM return paths and
bytes, and touch no disk.
"""
