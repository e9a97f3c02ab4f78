"""The words that name masks, those that may leave with a defaced cohort, and the keys that an audit may name."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


SCANNERS = _words(
    "siemens healthineers healthcare ge general electric medical systems philips canon toshiba united imaging uih cti "
    "cps bruker mediso hitachi fujifilm biograph mct mmr vision quadra horizon truepoint flow edge trinion hrrt ecat "
    "exact hr high resolution research tomograph discovery mi iq st ste ls rx dr omni legend signa advance pet ct mr "
    "gemini tf tof vereos ingenuity cartesion celesteion uexplorer umi somatom definition as force sensation "
    "lightspeed revolution optima brilliance aquilion magnetom prisma fit skyra trio triotim tim verio avanto aera "
    "vida sola terra achieva ingenia intera premier architect"
)
METHODS = _words(
    "none osem op oposem osemd mlem fbp psf tof bsrem q clear qclear vpfx vphd s ramla blob os tf fore d i mm truex "
    "iterative filtered back projection backprojection ordered subset subsets ordinary poisson expectation "
    "maximization iterations iteration lower upper threshold gaussian gauss hann hanning hamming butterworth ramp "
    "shepp logan xyz all pass ct ctac mr mrac based derived measured calculated transmission scan min minute dixon "
    "ute zte atlas attenuation correction corrected list mode listmode static dynamic gated whole body bolus infusion "
    "start admin model single scatter simulation dlyd sing soft standard bone lung b br f h gr se ir ep rm sk sp mp "
    "ss osp mtc fs pfp gradient spin echo epi mprage spgr flash tse fse q quipss quipssii tips ii"
)
ATTENUATION = _words(
    "none no not ac nac ct ctac ldct mr mri mrac pet based derived measured calculated estimated computed generated "
    "segmented segmentation transmission emission scan scans image images source sources rod point rotating min minute "
    "minutes dixon ute zte resolute mlaa atlas template model attenuation correction corrected map maps mu mumap umap "
    "pseudo pseudoct synthetic deep learning low dose lowdose ultra helical spiral whole body wb bilinear scaling kv "
    "kvp cs ge ga co cesium caesium germanium mprage t w weighted vibe caipi hires two class tissue with without from "
    "using by of on the a and for was performed applied acquired before after prior to injection method standard "
    "vendor default siemens philips hrrt txtv tr s d mm b br f h hd fov soft scatter decay activity brain head bone"
)
BLOOD_METHODS = _words(
    "hplc uplc tlc radio radiohplc column switching reverse reversed phase solid extraction spe high performance "
    "liquid chromatography thin layer ultrafiltration equilibrium dialysis with and"
)
#: Drugs that are given with a tracer, to block or displace it or to prepare the patient.
PHARMACEUTICALS = _words(
    "none placebo saline amphetamine dextroamphetamine d methamphetamine methylphenidate cocaine nicotine ketamine "
    "ketanserin psilocybin lsd citalopram escitalopram sertraline fluoxetine paroxetine pindolol buspirone haloperidol "
    "risperidone olanzapine clozapine aripiprazole naloxone naltrexone morphine buprenorphine levetiracetam "
    "brivaracetam flumazenil diazepam lorazepam midazolam propofol isoflurane sevoflurane carbidopa levodopa "
    "entacapone tariquidar elacridar cyclosporine celecoxib ketoprofen rolipram emapunil xbd adenosine regadenoson "
    "dipyridamole dobutamine acetazolamide furosemide insulin glucose heparin propranolol caffeine ethanol alcohol "
    "butylscopolamine octreotide hydrochloride hcl sulfate sulphate tartrate"
)
REGIMENS = _words(
    "single multiple repeated dose doses oral orally iv i v intravenous intravenously subcutaneous intramuscular "
    "intranasal inhaled bolus infusion constant continuous tablet capsule once twice daily before after during prior "
    "to the scan injection tracer over for followed by and plus of mg kg ml s min minutes h hour hours day days"
)
UNITS = _words(
    "bq kbq mbq gbq ci mci uci nci bqml gml cnts counts ml l cc cm mm g kg mg ug µg μg ng mol mmol umol µmol μmol "
    "nmol pmol s ms min h hz khz rad t kev hu suv suvbw suvr none arbitrary unitless "
    "ul µl μl nl dl pg fmol tbq sec seconds minute minutes hr hour "
    "da kda dalton per percent fraction ratio cps kcps cpm iu m"
)

#: AutoPET's and nnU-Net's names for their lesion masks, which others use for any segmentation.
SEGMENTATIONS = _words("seg segmentation labelstr labelsts labelsva labelsval")
#: These count inside a longer word, and the radiotherapy volumes at the start of one.
LESION_STEMS = ("lesion", "tumor", "tumour", "metasta")
TARGET_VOLUMES = ("gtv", "ctv", "ptv", "mtv")
_LESION_MASKS = _words("lesion lesions gtv gtvp gtvn gtvt")
LESIONS = _LESION_MASKS | {*LESION_STEMS, *TARGET_VOLUMES, "met", "mets"}
#: These mark a lesion as the name of a label. In a file's name they may only be the collection's.
DISEASE = re.compile(r"cancer|(?<!zyg)oma$|nodule|node|mass$|primary|edema|necrosis|cyst")
#: One of these in a name says that the file is a mask.
MASKS = (
    SEGMENTATIONS
    | _LESION_MASKS
    | _words(
        "segs segmentations mask masks label labels labelmap dseg probseg gt roi rois annotation annotations aseg "
        "brainmask bodymask totalseg totalsegmentator"
    )
)
FACE = _words("skull bone bones skin mandible maxilla teeth tooth eye eyes lens nose lips face facial")
#: Beside a word of MASKS, these never say whose the file is, unless a scan is named after them too.
USUAL_TARGETS = _words("body brain skull skin tumor tumour organs liver lung lungs")
ORGANS = (FACE | USUAL_TARGETS) - LESIONS | _words(
    "adrenal aorta artery atrial atrium auditory autochthon bladder bowel brachiocephalic brainstem breast carotid "
    "cartilages clavicula colon cord costal digastric duodenum esophagus eyeball fat femur gallbladder gland gluteus "
    "head heart hip humerus hyoid iliac iliopsoas jaw jawbone kidney kidneys larynx masseter muscle myocardium nasal "
    "nasopharynx optic oropharynx palate pancreas parotid portal prostate pterygoid pulmonary rib sacrum scapula sinus "
    "spinal spine spleen splenic sternum stomach subclavian submandibular temporalis thyroid tongue trachea vein vena "
    "ventricle vertebrae zygomatic"
)
QUALIFIERS = _words(
    "left right upper middle lower superior inferior medial lateral common small urinary and lobe cyst trunk cava "
    "appendage maximus medius minimus nerve cavity canal arch frontal maxillary"
)
ANATOMY = (
    LESIONS
    | ORGANS
    | QUALIFIERS
    | _words(
        "background foreground cancer primary metastasis metastases node nodes lymph ignore whole wholebody neck "
        "headneck chest thorax abdomen pelvis extremity edema enhancing core necrosis organ label"
    )
)
IMAGE_TYPES = _words(
    "original derived primary secondary axial localizer other m p r i nd norm dis d magnitude phase real imaginary "
    "mosaic diffusion perfusion none ct som spi static dynamic whole body"
)
CHANNELS = _words("ct pet pt suv mr mri t w c ce gd flair adc dwi nonorm zscore rescale rgb to res ctres fdg psma")

BLOOD_RECORDINGS = _words("manual autosampler automatic continuous discrete arterial venous plasma wholeblood")
#: The values of a BIDS entity that may stay in a released name.
BIDS_LABELS = _words(
    "rest ap pa lr rl is si on off mag phase real imag l r ac nac acdyn acstat nacdyn nacstat preproc gm wm csf "
    "highres lowres orig individual scanner talairach mni305 mni152lin mni152nlin6asym mni152nlin6sym "
    "mni152nlin2009asym mni152nlin2009aasym mni152nlin2009casym mni152nlin2009csym static "
    "dynamic wb petct petmr osem psf tof soft contrast axial res resampled reg registered coreg aligned crop cropped "
    "original raw normalized defaced bqml"
)

# Standard keys that never leave, and whose names give nothing away. A key of any other name may itself be a secret.
NAMEABLE_KEYS = re.compile(
    r"Patient'?s?(Name|ID|BirthDate|BirthTime|BirthName|Sex|Age|Weight|Size|Height|Address|Comments|TelephoneNumbers)"
    r"|OtherPatient(IDs|Names)|AdditionalPatientHistory|EthnicGroup|Occupation|BodyWeight|AccessionNumber|StudyID"
    r"|(Study|Series|Acquisition|Content|Scan|InstanceCreation|RadiopharmaceuticalStart)(Date|Time|DateTime)"
    r"|(Study|Series|SOP)InstanceUID|FrameOfReferenceUID|(Series|Acquisition|Instance)Number"
    r"|(Study|Series|ProcedureStep|PerformedProcedureStep|RequestedProcedure|Task|)Description|(Image|Study|)Comments"
    r"|Institution(Name|Address|alDepartmentName)|StationName|DeviceSerialNumber|SoftwareVersions|Operators?Name"
    r"|(Referring|Performing|Requesting)Physician(Name)?|ProtocolName|SequenceName|PulseSequence(Name|Details)"
    r"|ConversionSoftware(Version)?|(Receive|Transmit)Coil(Name|ActiveElements)|CoilString|CoilCombinationMethod"
    r"|ShimSetting|ImagingFrequency|SAR|TxRefAmp|ImageOrientation(PatientDICOM|Text)|BidsGuess|Instructions|TaskName"
    r"|B0Field(Identifier|Source)|IntendedFor|(Raw)?Sources|MolarActivityMeasTime|SpecificRadioactivityMeasTime"
)

_RUNS = re.compile(r"[^\W\d_]+|[0-9]+")
_PLAIN = re.compile(r"[A-Za-z0-9µμ \-_/\\+.,()\[\]^*%]{1,160}")


def is_made_of(text: object, words: frozenset[str]) -> bool:
    """Whether text holds only these words, and too few digits for a date or a record number."""
    if text in ("n/a", "%"):
        return True
    if not isinstance(text, str) or not _PLAIN.fullmatch(text):
        return False
    runs = _RUNS.findall(text.lower())
    numbers = [run for run in runs if run.isdigit()]
    few_digits = len(numbers) <= 3 and len("".join(numbers)) <= 5
    return few_digits and len(numbers) < len(runs) and all(run in words for run in runs if not run.isdigit())
