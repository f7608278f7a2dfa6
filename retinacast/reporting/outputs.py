# MOVED
from retinacast.reporting.held_out import REPORT as REPORT
from retinacast.reporting.held_out import print_heading as print_heading
from retinacast.reporting.held_out import results_folder as results_folder
from retinacast.reporting.held_out import write_results as write_results
