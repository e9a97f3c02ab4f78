"""Read DICOM exports, and write de-identified DICOM. Import each name from its module.

    index    index_files(root, stale(entries, known)), save_index, load_index    files -> records
    series   group(records), drawn_on(mask, candidates)                          records -> Series
    scan     Scan(root, series): lattice, frames, values(), slabs(), header()    a volume or a dose grid
    suv      suv_factors(scan)
    masks    Mask(root, series): labels, on(scan); label_volume                  an RTSTRUCT or a SEG

    release.identity   Identity(key, pseudonym)
    release.scans      write_scan(scan, identity, slabs), write_dose(dose, identity, region)
    release.masks      write_mask(mask, identity, region, lesions)
    release.headers    identifying_tags(header)
    release.sidecar    sidecar(scan, identity)

    synthetic          Study(patient_id).write(folder, ct, suv, structures)

Bad input raises ScanError, which names the file and quotes no text from it. The writers return paths and bytes, and
touch no disk.
"""
