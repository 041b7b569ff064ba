"""Running jobs unattended: the queue, schedules, and a process for each job."""
